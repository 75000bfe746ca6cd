"""What the tests of every operator family share."""
