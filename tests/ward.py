"""A small cohort with lists in lists, and a field of every kind that a policy can set."""

import numpy as np
import pyarrow as pa

GRAPH = [
    ("age", "arm"),
    ("arm", "visits.marker"),
    ("visits.marker", "visits.labs.value"),
    ("visits.labs.value", "visits.labs.repeated"),
    ("visits.labs", "visits.treated"),
    ("visits.treated", "visits.dose"),
    ("visits.dose", "visits.level"),
    ("visits.level", "visits.event"),
    ("visits.event", "cost"),
]


def patients(n, seed=0):
    rng = np.random.default_rng(seed)
    lengths = np.minimum(rng.geometric(0.3, n) - 1, 9)
    count = lengths.sum()
    tests = rng.integers(0, 3, count)
    labs = {"value": rng.integers(0, 9, tests.sum()), "repeated": rng.integers(0, 2, tests.sum())}
    visits = {
        "marker": pa.array(rng.normal(size=count), mask=rng.random(count) < 0.1),
        "labs": _lists(tests, labs),
        "treated": rng.random(count) < 0.5,
        "dose": rng.normal(5, 3, count),
        "level": rng.choice(["low", "high"], count),
        "event": rng.random(count) < 0.2,
    }
    columns = {"age": rng.integers(30, 80, n), "arm": rng.integers(1, 3, n), "visits": _lists(lengths, visits)}
    return pa.table(columns | {"cost": rng.normal(size=n)})


def _lists(lengths, fields):
    return pa.ListArray.from_arrays(np.append([0], np.cumsum(lengths)), pa.record_batch(fields).to_struct_array())
