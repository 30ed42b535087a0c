"""Sliding windows: unfold, fold, and the gradient of `Tensor.unfold`."""
