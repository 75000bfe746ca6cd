"""Checking that an error says where it came from and why."""

import contextlib
import re

import pytest


@contextlib.contextmanager
def raises(error, operator, *mentions):
    """Expect a message that starts with the operator's name and holds each of these words."""
    with pytest.raises(error, match=rf"^{operator}: ") as caught:
        yield caught
    message = str(caught.value).removeprefix(f"{operator}: ")
    for word in mentions:
        found = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", message)
        assert found, f"{operator}'s message {message!r} does not mention {word!r}"
