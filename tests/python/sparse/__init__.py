"""Tests of the Sparse family."""
