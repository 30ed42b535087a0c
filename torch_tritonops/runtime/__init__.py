"""Compiles plans and runs them, on CUDA or in Triton's interpreter."""
