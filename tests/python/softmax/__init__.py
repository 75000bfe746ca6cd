"""Tests of the Softmax operators."""
