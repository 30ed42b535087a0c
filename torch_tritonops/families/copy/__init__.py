"""Strided copies and casts, `cat`, `roll`, `flip` and constant padding."""
