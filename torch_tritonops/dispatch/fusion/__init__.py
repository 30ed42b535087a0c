"""The Python half of fusion: which calls the gate may hold, and what must flush them first."""
