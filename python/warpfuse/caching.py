"""Remembering things safely: within a bound, and under no lock that a fork could leave held."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_TYPES = 256


def remember_for_type(table: dict[type, T], array: Any, found: T) -> None:
    """A program may make subclasses without end, and the table would keep them all alive."""
    if len(table) < _MOST_TYPES:
        table[type(array)] = found


def kept_property(compute: Callable[[Any], T]) -> cached_property[T]:
    """Python 3.11's `cached_property` holds one lock for all instances while it computes."""
    descriptor = cached_property(compute)
    vars(descriptor)["lock"] = nullcontext()
    return descriptor
