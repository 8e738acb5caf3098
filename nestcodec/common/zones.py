"""When the clocks of a time zone change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import SECONDS_A_DAY

ZONE_STEP = 900  # seconds; clocks change on a quarter of an hour


def clock_changes(zone: str | None, first_day: int, last_day: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the seconds since 1970 at which they do, between two days, and one more offset from UTC."""
    days = np.arange(first_day, last_day) * SECONDS_A_DAY
    changing = days[np.flatnonzero(np.diff(_offsets(days, zone)))]
    moments = np.append(days[0], (changing[:, None] + np.arange(0, SECONDS_A_DAY + 1, ZONE_STEP)).ravel())
    offsets = _offsets(moments, zone)
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return moments[changes], offsets[np.append([0], changes)]


def _offsets(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    return pc.local_timestamp(pa.array(seconds).cast(pa.timestamp("s", zone))).cast(pa.int64()).to_numpy() - seconds
