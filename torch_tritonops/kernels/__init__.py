"""The Triton kernels. They know loops, strides and bounds, and nothing of ATen."""
