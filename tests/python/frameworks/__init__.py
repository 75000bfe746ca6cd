"""Tests of what PyTorch and JAX do with the operators: differentiate, batch, trace, compile."""
