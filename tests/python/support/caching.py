"""Caching for the oracles, which run in children of fork and import nothing of warpfuse."""


class computed_once:
    """`cached_property` without Python 3.11's lock, which a fork beside a thread can leave held."""

    def __init__(self, compute):
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance, owner=None):
        if instance is None:
            return self
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
