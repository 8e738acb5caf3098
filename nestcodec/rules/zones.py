"""Finds the time zone in which other fields give a timestamp's hour or day."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nestcodec.rules.rows import Field, calendar_part

# One for each common way of changing the clocks, and then the zones that never do.
_ZONES = [f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")]
_ZONES += [f"America/{city}" for city in ("Mexico_City", "Sao_Paulo", "Santiago")]
_ZONES += ["Europe/London", "Europe/Paris", "Europe/Athens", "Asia/Jerusalem", "Africa/Cairo", "Asia/Tehran"]
_ZONES += ["Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Asia/Kolkata"]
_OFFSETS = [f"{hours:+03d}:00" for hours in range(-11, 14)]
_FEWEST_HOURS = 6


def local_zone(times: Field, others: Sequence[np.ndarray]) -> str | None:
    """Give the zone, if it is not the field's own. `others` are other fields in the same rows."""
    values = np.array(others).reshape(len(others), len(times.values))  # [field, row]
    parts = {part: calendar_part(times, part) for part in ("hour", "day", "date")}
    # In another zone the day is often the same, and the hour is shifted by one of two amounts.
    pairs = [(part, own) for part in ("day", "date") for own in values[_share_equal(values, parts[part]) > 0.3]]
    hours = values[
        np.sum((values >= 0) & (values < 24) & (values % 1 == 0), axis=1) > 0.9 * np.sum(values >= 0, axis=1)
    ]
    pairs += [("hour", own) for own in hours if _is_shifted(own, parts["hour"])]

    def wrong(zone: str | None) -> float:
        local = Field(times.values, pa.timestamp("s", zone))
        return float(np.mean([1 - _share_equal(own, calendar_part(local, part)) for part, own in pairs]))

    if not pairs or (before := wrong(times.type.tz)) < 0.02:
        return None
    after, _, zone = min((wrong(zone), at, zone) for at, zone in enumerate([*_OFFSETS, *_ZONES]))
    return zone if after < 0.2 * before else None


def _share_equal(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.sum(values == wanted, axis=-1) / np.maximum(np.sum(~np.isnan(values + wanted), axis=-1), 1)


def _is_shifted(own: np.ndarray, hours: np.ndarray) -> bool:
    known = ~np.isnan(own + hours)
    shifts = np.bincount(((own - hours)[known] % 24).astype(int))
    return bool(np.sort(shifts)[-2:].sum() > 0.9 * known.sum()) and len(np.unique(own[known])) >= _FEWEST_HOURS
