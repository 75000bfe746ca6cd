"""The shape, batching and gradient rules that vector.py's declarations name."""
