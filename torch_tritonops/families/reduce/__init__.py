"""Sums, and the norms: a sum, a small function of it, and an elementwise pass."""
