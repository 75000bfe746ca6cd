"""The peers that compile or bring their own kernels, and run on another framework's data."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import metadata
from typing import Any, ClassVar

import numpy as np

from warpfuse.bench.case import (
    COMPILE,
    CUEQUIVARIANCE,
    FLEX,
    JAX,
    LIGER,
    QUACK,
    SCIPY,
    Spellings,
    ThenEager,
    given,
)
from warpfuse.bench.cusparse import Cusparse
from warpfuse.bench.frameworks import Library, Torch
from warpfuse.bench.gradients import WithBackward


class CompiledTorch(Torch):
    name = COMPILE

    def bind(self, spellings: Spellings) -> Spellings:
        self.module.compiler.reset()  # or earlier cases' shapes would use up the recompile limit
        return super().bind({name: self._compile(each) for name, each in spellings.items()})

    def _compile(self, spelling: Any) -> Any:
        if isinstance(spelling, WithBackward):  # autograd then runs a compiled backward pass
            return replace(spelling, forward=self._compile(spelling.forward))
        if isinstance(spelling, ThenEager):
            return replace(spelling, first=self._compile(spelling.first))
        # With fullgraph, a call that cannot be compiled raises, where it would run eagerly.
        # Tuned now, on an idle GPU: a rehearsal shares it, so its choices must not be kept.
        options = {"autotune_local_cache": False}
        return self.module.compile(spelling, dynamic=False, fullgraph=True, options=options)


class Flex(CompiledTorch):
    """Its spellings are given the compiled `flex_attention`, and run the rest eagerly.

    Compiled with it, a copy that `score_mod` reads could be replaced by reads of its source.
    """

    name = FLEX

    def bind(self, spellings: Spellings) -> Spellings:
        from torch.nn.attention.flex_attention import flex_attention

        self.module.compiler.reset()
        compiled = self._compile(flex_attention)
        return given(compiled, spellings)


class TorchExtension(Torch):
    """GPU kernels for PyTorch's tensors."""

    operators: ClassVar[str]  # the module that its spellings are given
    distribution: ClassVar[str]

    def __init__(self, device: str) -> None:
        if device != "cuda":
            raise ImportError(f"{self.name} needs a GPU")
        super().__init__(device)
        self.version = metadata.version(self.distribution)
        try:
            self._operators = importlib.import_module(self.operators)
        except ImportError as error:  # not to be taken for its absence
            raise RuntimeError(f"it is installed, but does not import: {error}") from error

    @classmethod
    def may_run_on(cls, device: str) -> bool:
        return device == "cuda" and any(metadata.distributions(name=cls.distribution))

    def bind(self, spellings: Spellings) -> Spellings:
        return given(self._operators, spellings)


class Liger(TorchExtension):
    name, operators, distribution = LIGER, "liger_kernel.ops", "liger-kernel"


class Quack(TorchExtension):
    name, operators, distribution = QUACK, "quack", "quack-kernels"


class CuEquivariance(TorchExtension):
    name, operators, distribution = CUEQUIVARIANCE, "cuequivariance_torch", "cuequivariance-torch"


class SciPy(Library):
    """Its spellings are given `scipy.sparse`."""

    name = package = SCIPY

    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise ImportError("SciPy runs on the CPU")
        super().__init__(device)
        self.module = importlib.import_module("scipy.sparse")

    def adopt(self, array: Any) -> Any:
        return np.asarray(array)


class Jax(Library):
    name = package = JAX

    def __init__(self, device: str) -> None:
        # JAX would otherwise claim three quarters of the GPU.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        super().__init__(device)
        try:
            self.placement = self.module.devices(device)[0]
        except RuntimeError as error:
            raise ImportError(f"JAX has no {device} device") from error

    def adopt(self, array: Any) -> Any:
        return self.module.dlpack.from_dlpack(array)

    def bind(self, spellings: Spellings) -> Spellings:
        """Each compiles alone, at its first call: other compilations would upset XLA's tuning."""
        jitted = {
            name: self.module.jit(each) for name, each in given(self.module, spellings).items()
        }
        if self.device == "cuda":
            return jitted
        return {name: self._waiting_for(call) for name, call in jitted.items()}

    def _waiting_for(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: self.module.block_until_ready(call(*operands))

    @contextlib.contextmanager
    def configured(self) -> Iterator[None]:
        """Keeps f64 operands in f64, and has softmax's backward pass keep only its result."""
        config = self.module.config
        with contextlib.ExitStack() as restore:
            for option in ("jax_enable_x64", "jax_softmax_custom_jvp"):
                if option in config.values:
                    restore.callback(config.update, option, config.values[option])
                    config.update(option, True)
            yield


GUESTS: tuple[type[Library], ...] = (
    CompiledTorch,
    Jax,
    Liger,
    Quack,
    SciPy,
    Cusparse,
    Flex,
    CuEquivariance,
)
