"""Measures memory, and imports nothing that would add to it."""

import re
from pathlib import Path


def peak_megabytes() -> float | None:
    """Give this process's peak resident memory, on Linux. `getrusage` would also count the parent's before the fork."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) / 1024 if peak else None
