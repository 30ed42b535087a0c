"""Device functions for addressing, vectors and conversions. They know nothing of ATen."""
