"""The switch, the two routes by which a call reaches a kernel, and the report."""
