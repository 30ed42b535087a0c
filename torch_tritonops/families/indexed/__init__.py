"""Reads, writes and sums by an index tensor, and the offset calculator."""
