"""Where a time may fall, given its calendar, its bounds and its limits. It works in 64 bits.

Axes: B rows, A atoms, R ranges. An offset is a number minus its row's base.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from nestcodec.codecs.calendar.lookup import (
    Position,
    advanced,
    at,
    day_of,
    joined,
    position_of,
    split,
    stretch_of,
    wide,
)
from nestcodec.codecs.numerical import FAR
from nestcodec.codecs.numerical.origin import Origin
from nestcodec.codecs.protocol import Params
from nestcodec.codecs.values import Number
from nestcodec.nn.types import Array


class Room(NamedTuple):
    """The first range is the usual one, and the last also holds the exceptions to a limit."""

    first: Number  # the open cells at the ends of the last range
    last: Number
    places: Position  # [1 + 2 R, B]: of the start, or else the middle of the data, and of each range's ends
    usual: Array  # [2, B], the offsets of the first range, widened if it holds no open cell
    plain: Array  # [2, B], those near the start with no closed time between. The first is the greater if none is
    atoms: Array  # [A + 1, B], their offsets, or FAR where a gap ends in closed time
    log_weights: Array  # [A + 1, B], of the days on which gaps end


def _inside_limits(origin: Origin, x: Array) -> Array:
    for limit, held in (
        ((origin.anchors.high, jnp.minimum), (origin.anchors.low, jnp.maximum)) if origin.anchors else ()
    ):
        x = jnp.where(limit.known[None], held(x, joined(limit.number)[None]), x)
    return x


@wide
def find_room(fixed: Params, origin: Origin, ends: Array) -> Room:
    """`fixed` holds a `CalendarCodec`'s tables, and `ends` [2 R, B] the least and greatest offset of each range."""
    tables, base, offsets = fixed["calendar"], joined(origin.base)[None], origin.atom_offsets(fixed)
    has_start, centre = (origin.marginal == 1)[None], joined(fixed["centre"][-1])
    start = jnp.where(has_start, base - centre, joined(tables["middle"]))
    is_repeat = (np.arange(len(offsets)) == len(offsets) - 1)[:, None]
    is_gap = has_start & ~is_repeat & (offsets < FAR)
    atoms = jnp.where(is_repeat, joined(origin.repeated.number)[None], base + offsets)
    if "counts_open" in tables:
        atoms = jnp.where(is_gap & tables["counts_open"], advanced(tables, start, offsets + centre), atoms)
    found = stretch_of(tables, jnp.concatenate([start, _inside_limits(origin, base + ends), atoms]))
    first, last = found.later[1 : len(ends) : 2], found.earlier[2 : len(ends) + 1 : 2]
    # A range with no open cell gives way to the nearest one that the limits allow.
    runs_back = has_start & (fixed["bounds"][-1, 1] + centre <= 0)
    nearest, other = jnp.where(runs_back, last, first), jnp.where(runs_back, first, last)
    only = _inside_limits(origin, jnp.where(_inside_limits(origin, nearest) == nearest, nearest, other))
    first, last = jnp.where(first > last, only, first), jnp.where(first > last, only, last)
    near = (
        jnp.maximum(jnp.maximum(first[:1], found.first[:1]), start - tables["longest_plain"]),
        jnp.minimum(jnp.minimum(last[:1], found.last[:1]), start + tables["longest_plain"]),
    )
    is_closed = (is_gap | is_repeat) & ~found.is_open[len(ends) + 1 :]
    offsets_found = (
        jnp.concatenate([jnp.minimum(ends[:1], first[:1] - base), jnp.maximum(ends[1:2], last[:1] - base)]),
        jnp.where(has_start & found.is_open[:1], jnp.concatenate(near) - base, np.array([[1.0], [0.0]])),
        jnp.where(is_closed, FAR, jnp.where(is_gap, atoms - base, offsets)),
        jnp.where(is_gap, at(tables["log_weights"], day_of(tables, atoms)), 0.0),
    )
    points = jnp.concatenate([start, jnp.stack([first, last], axis=1).reshape(ends.shape)])
    narrowed = (part.astype(jnp.float32) for part in offsets_found)
    return Room(split(first[-1]), split(last[-1]), position_of(tables, points), *narrowed)
