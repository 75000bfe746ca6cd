"""What the examples share: their options, the choice of framework, and reading matrices."""
