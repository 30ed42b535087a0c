"""Measures the overrides against the memory limit, ATen and torch.compile."""
