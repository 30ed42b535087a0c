"""Convolutions and the dynamic filter. They override no ATen op: `functional.conv` calls `plan`."""
