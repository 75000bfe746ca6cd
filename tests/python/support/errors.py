"""Checking that an error says where it came from and why."""

import contextlib
import re

import numpy as np
import pytest

from support.layouts import Placed


@contextlib.contextmanager
def raises(error, operator, *mentions):
    """Expect a message that starts with the operator's name and holds each of these words."""
    with pytest.raises(error, match=rf"^{operator}: ") as caught:
        yield caught
    message = str(caught.value).removeprefix(f"{operator}: ")
    for word in mentions:
        found = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", message)
        assert found, f"{operator}'s message {message!r} does not mention {word!r}"


def assert_call_refused(backend, function, operator, error, mentions, arguments):
    """Host arrays among the arguments, in sequences too, go to the back end. None may change."""
    placed = []

    def place(value):
        if isinstance(value, (list, tuple)):
            return type(value)(map(place, value))
        if isinstance(value, np.ndarray):
            value = Placed(backend, value)
        if not isinstance(value, Placed):
            return value
        placed.append(value)
        return value.array

    arguments = {name: place(value) for name, value in arguments.items()}
    with raises(error, operator, *mentions):
        function(**arguments)
    for array in placed:
        array.assert_unchanged()
