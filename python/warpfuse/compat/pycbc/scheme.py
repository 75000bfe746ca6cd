"""The public ``Scheme``. PyCBC is imported only when one is made."""

import sys
from typing import Any, Self

from .devices import array_module


class Scheme:
    """A PyCBC processing scheme: inside ``with Scheme(device):`` its arrays run on warpfuse.

    ``Scheme("cpu")`` is also a ``pycbc.scheme.CPUScheme``, and ``Scheme("cuda")`` a
    ``pycbc.scheme.CUPYScheme`` on CuPy's current card. PyCBC turns to those for all that warpfuse
    does not offer, such as FFTs.
    """

    device: str

    def __new__(cls, device: str = "cpu") -> "Scheme":
        array_module(device)  # Refuse an unusable device here, not at the first array.
        try:
            from .plugin import SCHEMES
        except ImportError as error:
            raise ImportError(
                f"compat.pycbc: Scheme needs PyCBC (pip install 'warpfuse[pycbc]'): {error}"
            ) from error
        return SCHEMES[device]

    def __init__(self, device: str = "cpu") -> None:
        """Nothing to do: there is one ready instance for each device."""

    def __enter__(self) -> Self:
        # Straight to PyCBC's base class: CPUScheme's own would overwrite OMP_NUM_THREADS.
        sys.modules["pycbc.scheme"].Scheme.__enter__(self)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.modules["pycbc.scheme"].Scheme.__exit__(self, *exception)

    def __reduce__(self) -> tuple[Any, ...]:
        # Every PyCBC array refers to its scheme, so pickling an array pickles this too.
        return Scheme, (self.device,)

    def __repr__(self) -> str:
        return f"Scheme(device={self.device!r})"


def active_device() -> str:
    """The entered Scheme's device, or "cpu" outside one."""
    pycbc_scheme = sys.modules.get("pycbc.scheme")
    state = pycbc_scheme.mgr.state if pycbc_scheme else None
    return state.device if isinstance(state, Scheme) else "cpu"
