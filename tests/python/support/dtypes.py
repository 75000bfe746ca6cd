"""The dtypes under test, all named by NumPy's dtype objects."""

import ml_dtypes
import numpy as np

F16, BF16, F32, F64 = map(np.dtype, [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
C64, C128, I32, I64 = map(np.dtype, [np.complex64, np.complex128, np.int32, np.int64])
F8, I8 = map(np.dtype, [ml_dtypes.float8_e4m3fn, np.int8])  # only KV caches hold these

HALVES = (F16, BF16)
REALS = (F32, F64, *HALVES)
COMPLEXES = (C64, C128)
INEXACT = (*REALS, *COMPLEXES)
INTEGERS = (I32, I64)
DTYPES = (*INEXACT, *INTEGERS)
MASK_DTYPES = (*map(np.dtype, ["bool", "uint8", "int8", "int16"]), *INTEGERS, *REALS)


def kind(dtype):
    """Integer < real < complex: a value fits any kind at or above its own."""
    return 2 if dtype in COMPLEXES else 1 if dtype in REALS else 0


def real_dtype(dtype):
    return {C64: F32, C128: F64}.get(dtype, dtype)


def promote(*dtypes):
    """NumPy's promotion, in which bf16 behaves like f16 and the two together give f32."""
    if set(dtypes) == {BF16}:
        return BF16
    stand_in = F32 if F16 in dtypes else F16
    return np.result_type(*(stand_in if dtype == BF16 else dtype for dtype in dtypes))


def widen(values):
    """The same values as int64, float64 or complex128."""
    values = np.asarray(values)
    return values.astype((I64, F64, C128)[kind(values.dtype)], copy=False)


def limits(dtype):
    """As np.finfo, bf16 included."""
    return ml_dtypes.finfo(real_dtype(dtype))
