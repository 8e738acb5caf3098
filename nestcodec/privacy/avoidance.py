"""Numbers that are never among the real ones, described without listing those."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

_FEWEST_CLASSES = 1000
_FEWEST_KEPT = 64


class Residues(NamedTuple):
    """Remainders on division by `modulus` that no real number has. Most remainders that are absent are not real."""

    modulus: int
    free: np.ndarray

    def room(self, space: int) -> int:
        """Count the numbers below `space` that `numbers` gives."""
        return space // self.modulus * len(self.free)

    def numbers(self, serials: np.ndarray) -> np.ndarray:
        multiple, which = np.divmod(serials.astype(np.int64), len(self.free))
        return multiple * self.modulus + self.free[which]


def secret_rng(real: np.ndarray) -> np.random.Generator:
    """Seed from all the data. Whoever could repeat the draws would see which ones were left out for being real."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(np.unique(real).tobytes()).digest()))


def free_residues(real: np.ndarray, space: int, wanted: int) -> Residues:
    """Give room for `wanted` numbers below `space`, but take at most a random half of the remainders that are free."""
    least = max(2 ** len(real).bit_length(), _FEWEST_CLASSES)
    # A modulus that shared a factor with the space would fix the last symbols.
    modulus = min(next(n for n in range(least, 2 * least + space) if math.gcd(n, space) == 1), space)
    modulus = space if space < 8 * modulus else modulus
    free = np.flatnonzero(np.bincount(real % modulus, minlength=modulus) == 0)
    count = min(len(free) // 2, max(-(-wanted // (space // modulus)), _FEWEST_KEPT))
    return Residues(modulus, np.sort(secret_rng(real).choice(free, count, replace=False)).astype(np.int32))
