"""The shape, batching, gradient and sharding rules that vector.py's declarations name."""
