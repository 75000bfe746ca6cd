"""Refusing what the user gave."""

import argparse


class InputError(Exception):
    """A file or option that cannot be used. The message is one line, for the user."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got {text!r}")
    return int(text)
