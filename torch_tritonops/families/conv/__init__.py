"""Convolutions, for ATen's ops and for `functional`, and the dynamic filter."""
