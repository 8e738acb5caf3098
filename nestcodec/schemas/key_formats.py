"""Makes fresh keys from their serial numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_text, positions
from nestcodec.privacy.avoidance import Residues
from nestcodec.schemas.characters import from_points
from nestcodec.schemas.grid import limits


def scatter(serials: np.ndarray, cycle: int, seed: int) -> np.ndarray:
    """Permute the numbers below `cycle`. The product is taken in two halves so that it cannot overflow."""
    stride = next(n for n in range(int(cycle * 0.618) + 1, 2 * cycle + 2) if math.gcd(n, cycle) == 1)
    high, low = np.divmod(serials % cycle, 2**20)
    return (high * (stride * 2**20 % cycle) + low * stride + seed % cycle) % cycle


@dataclass(frozen=True, eq=False)
class KeyFormat:
    """Keys count up from `first`, which is past every real key, or else are scattered over a space that holds none.

    An integer key's space is `first + stride × (0 .. cycle)`, in which the type's greatest value is followed by its
    least. A string has one of `alphabets[p]` at each position p. Once a cycle is used up, scattered integers count on
    and strings grow longer, if the type allows. With `residues`, only some strings of the cycle are used.
    """

    scattered: bool
    first: int = 0
    cycle: int = 0
    stride: int = 1
    alphabets: tuple[np.ndarray, ...] = ()
    fixed_length: bool = False
    residues: Residues | None = None

    @property
    def room(self) -> int:
        """How many keys there are before they grow longer."""
        if self.residues:
            return self.residues.room(self.cycle)
        return self.cycle - self.first if self.alphabets else self.cycle

    def values(self, serials: np.ndarray, seed: int, kind: pa.DataType) -> pa.Array:
        if is_text(kind):
            return self.strings(serials, seed, kind)
        room = (int(limits(kind)[1]) - self.first) // self.stride + 1 if self.scattered else self.cycle
        if int(serials.max(initial=-1)) >= room:
            raise OverflowError(f"{kind} has room for only {room:,} keys that are not real ones")
        numbers = (
            np.where(serials < self.cycle, scatter(serials, self.cycle, seed), serials) if self.scattered else serials
        )
        keys = numbers.astype(np.uint64) * np.uint64(self.stride) + np.uint64(self.first % 2**64)
        return pa.array(keys.astype(kind.to_pandas_dtype()))

    def strings(self, serials: np.ndarray, seed: int, kind: pa.DataType, step: int = 1, offset: int = 0) -> pa.Array:
        """Keys of the n-th further cycle start with the number `n × step + offset`."""
        if self.fixed_length and int(serials.max(initial=-1)) >= self.room:
            raise OverflowError(f"its fixed width has room for only {self.room:,} keys that are not real ones")
        size = self.room if self.residues else self.cycle
        laps, numbers = np.divmod(serials + self.first, size)
        if self.scattered:
            numbers = scatter(numbers, size, seed)
        if self.residues:  # the offset keeps the first key of seed 0 from being all zeros
            numbers = self.residues.numbers((numbers + size // 3) % size)
        points, covered = np.zeros((len(serials), len(self.alphabets)), np.uint32), 1
        stirred = (serials.astype(np.uint64) + np.uint64(seed % 2**64)) * np.uint64(0x9E3779B97F4A7C15)
        for place, alphabet in reversed(list(enumerate(self.alphabets))):
            if covered < self.cycle:
                (numbers, digit), covered = np.divmod(numbers, len(alphabet)), covered * len(alphabet)
            else:
                stirred = (stirred ^ (stirred >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
                digit = (stirred >> np.uint64(32)) % np.uint64(len(alphabet))
            points[:, place] = alphabet[digit]
        if not laps.any():
            return from_points(np.full(len(serials), points.shape[1]), points.reshape(-1), kind)
        prefix = next(
            (place for place, alphabet in enumerate(self.alphabets) if len(alphabet) > 1), len(self.alphabets)
        )
        head, tail = (
            from_points(np.full(len(p), p.shape[1]), p.reshape(-1), kind) for p in np.hsplit(points, [prefix])
        )
        extra = pa.array(laps * step + offset, mask=laps == 0).cast(pa.large_string()).fill_null("").cast(kind)
        return pc.binary_join_element_wise(head, extra, tail, pa.scalar("", kind))


@dataclass(frozen=True, eq=False)
class KeyMixture:
    """Strings in several formats. Of each `sum(turns)` keys in a row, `turns[k]` are in the k-th."""

    formats: tuple[KeyFormat, ...]
    turns: tuple[int, ...]

    @property
    def fixed_length(self) -> bool:
        return self.formats[0].fixed_length

    @property
    def room(self) -> int:
        return sum(self.turns) * min(own.room // turns for own, turns in zip(self.formats, self.turns, strict=True))

    def values(self, serials: np.ndarray, seed: int, kind: pa.DataType) -> pa.Array:
        turns, widest = np.array(self.turns), max(len(own.alphabets) for own in self.formats)
        periods, places = np.divmod(serials, turns.sum())
        places = scatter(places, int(turns.sum()), 0)
        chosen = np.repeat(np.arange(len(turns)), turns)[places]
        numbers = periods * turns[chosen] + positions(turns)[places]
        # Keys that outgrow their formats get one width and first digits of their own, so that no two are equal.
        scales = [10 ** min(widest - len(own.alphabets), 9) for own in self.formats]
        parts = [
            own.strings(numbers[chosen == k], seed, kind, len(turns) * scale, k * scale)
            for k, (own, scale) in enumerate(zip(self.formats, scales, strict=True))
        ]
        return pa.concat_arrays(parts).take(np.argsort(np.argsort(chosen, kind="stable")))


type Keys = KeyFormat | KeyMixture


def describe_keys(keys: Keys) -> dict[str, Any]:
    """Give plain JSON, which a schema's metadata can hold too."""
    if isinstance(keys, KeyMixture):
        return {"formats": list(map(describe_keys, keys.formats)), "turns": keys.turns}
    space: dict[str, Any] = {"first": keys.first, "cycle": keys.cycle, "stride": keys.stride}
    if keys.residues:
        space["residues"] = {"modulus": keys.residues.modulus, "steps": np.diff(keys.residues.free, prepend=0).tolist()}
    alphabets = [alphabet.tolist() for alphabet in keys.alphabets]
    return {"scattered": keys.scattered, **space, "alphabets": alphabets, "fixed_length": keys.fixed_length}


def restore_keys(node: dict[str, Any]) -> Keys:
    if "formats" in node:
        return KeyMixture(tuple(map(_restore_format, node["formats"])), tuple(map(int, node["turns"])))
    return _restore_format(node)


def _restore_format(node: dict[str, Any]) -> KeyFormat:
    first, cycle, stride = (int(node[name]) for name in ("first", "cycle", "stride"))
    alphabets, avoided = tuple(np.asarray(own, np.uint32) for own in node["alphabets"]), node.get("residues")
    residues = avoided and Residues(int(avoided["modulus"]), np.cumsum(avoided["steps"], dtype=np.int32))
    return KeyFormat(bool(node["scattered"]), first, cycle, stride, alphabets, bool(node["fixed_length"]), residues)
