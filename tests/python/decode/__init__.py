"""Tests of the Decode attention family."""
