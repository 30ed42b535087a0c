"""Convolutions and the dynamic filter: weighted sums over windows that are never written out."""
