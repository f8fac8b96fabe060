"""Clipping and rounding to float16 in one vectorised pass. NumPy's cast takes a tenth as long as the sifting."""

import numpy as np

from dco_cli.emd.compiling import compiled


def clipped_halves(values: np.ndarray, limit: float) -> np.ndarray:
    """`values.clip(-limit, limit).astype(np.float16)`, for finite float32 values and a limit that float16 holds."""
    halves = np.empty(values.shape, np.float16)
    _narrow(values.ravel().view(np.int32), np.float32(limit).view(np.int32), halves.ravel().view(np.uint16))
    return halves


@compiled
def _narrow(bits: np.ndarray, limit: np.int32, out: np.ndarray) -> None:
    for i in range(len(bits)):
        size = np.int32(min(bits[i] & 0x7FFFFFFF, limit))  # positive floats are ordered as their bits are
        # Move the exponent's bias from 127 to 15, and drop 13 bits, with ties going to the even value.
        normal = (size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
        # Under 2 ** -14, float16 counts in steps of 2 ** -24, which is the last bit of a float32 near 0.5.
        small = np.float32(size.view(np.float32) + np.float32(0.5)).view(np.int32) - (126 << 23)
        out[i] = ((bits[i] >> 16) & 0x8000) | (small if size < (113 << 23) else normal)
