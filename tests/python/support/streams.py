"""Showing that a call runs on the caller's stream."""

import contextlib

from support.layouts import overwrite


@contextlib.contextmanager
def late_inputs(backend, old, new):
    """On a side stream, gives inputs that hold `old`'s values, and `new`'s after a stall there."""
    inputs, old_values, new_values = old.place(backend), old.place(backend), new.place(backend)
    backend.synchronize()
    with backend.side_stream():
        # A first call loads kernels and fills the allocator, either of which may wait.
        overwrite(inputs, old_values)
        old.call(inputs)
        # A kernel on any other stream would now run early, and see the old values.
        backend.stall()
        overwrite(inputs, new_values)
        yield inputs
