"""Metadata in, plan out. Planning is pure and needs no GPU."""
