"""Pooling, upsampling and padding: each output gathers its terms along every spatial dim."""
