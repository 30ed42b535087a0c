"""Convolutions and the dynamic filter. They override no ATen op: `functional` calls `plan`."""
