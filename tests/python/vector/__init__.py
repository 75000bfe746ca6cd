"""Tests of the Vector operators."""
