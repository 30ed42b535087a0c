"""The switch, the overrides that it controls, and their report."""
