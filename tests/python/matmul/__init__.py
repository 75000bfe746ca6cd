"""Tests of the Matmul family."""
