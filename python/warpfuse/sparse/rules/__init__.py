"""The Sparse family's rules for tracers and transforms."""
