"""Fresh keys are distinct, and never real ones."""

import re

import numpy as np
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.schemas.key_formats import KeyFormat
from nestcodec.schemas.keys import infer_key_format

RNG = np.random.default_rng(0)


def fresh(real, count, fixed_length=False):
    real = real if isinstance(real, pa.Array) else pa.array(real)
    keys = infer_key_format(real, np.arange(len(real)), fixed_length).values(np.arange(count), 7, real.type).to_pylist()
    assert len(set(keys)) == count
    assert not set(keys) & set(real.to_pylist())
    return keys


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int8", 1, 127),
        ("int8", -100, 100),
        ("uint8", 1, 200),
        ("uint8", 120, 255),
        ("int16", 1, 20_000),
        ("int16", -32_768, -3),
        ("uint16", 0, 54_321),
    ],
)
def test_a_narrow_type_gives_nearly_all_its_room_and_then_refuses(dtype, low, high):
    real, info = np.arange(low, high + 1).astype(dtype), np.iinfo(dtype)
    room = 2**info.bits - len(real)
    keys = fresh(real, int(0.9 * room))
    assert keys[0] > high or high == info.max
    with pytest.raises(OverflowError, match="room for only"):
        fresh(real, room + 1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_random_and_extreme_integers(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(1)
    count = min(2**info.bits // 8, 5000)
    fresh(
        np.unique(rng.integers(info.min, info.max, count, dtype, endpoint=True)), {8: 8, 16: 50}.get(info.bits, 10**5)
    )
    fresh(np.array(info.max, dtype) - np.arange(count, dtype=dtype), count)
    fresh(np.array(info.min, dtype) + np.arange(count, dtype=dtype), count)


def test_scattered_integers_keep_their_length_while_there_is_room():
    real = np.unique(RNG.integers(10**8, 10**9, 2000))
    assert {len(str(key)) for key in fresh(real, 200_000)} == {9}
    assert min(fresh(real // 2, 1000)) > real.max() // 2
    fresh(np.unique(RNG.integers(10**6, 10**7, 5000)), 200_000)
    few = KeyFormat(True, 3, 10, 7).values(np.arange(18), 0, pa.int8())
    assert sorted(few.to_pylist()) == list(range(3, 128, 7))


def test_only_the_rough_size_of_the_keys_is_stored():
    formats = [infer_key_format(pa.array(np.arange(1, n)), np.arange(n - 1), False) for n in (41_234, 47_777)]
    assert vars(formats[0]) == vars(formats[1])


def test_scattered_strings_keep_their_pattern():
    real = pa.array([f"C-{number:07d}" for number in RNG.choice(10**7, 3000, replace=False)], pa.large_string())
    assert all(re.fullmatch(r"C-\d{7}", key) for key in fresh(real, 10_000))
    fresh(real, 200_000)
    fresh(pa.array([f"K{number}" for number in RNG.choice(2 * 10**7, 3000, replace=False)], pa.large_string()), 50_000)


@pytest.mark.parametrize(
    "real",
    [
        [b"%04d" % number for number in range(1, 9500)],
        [b"%07d" % number for number in RNG.choice(10**7, 5000, replace=False)],
        [number.to_bytes(2, "little") for number in range(20_000)],
        [number.to_bytes(2, "big") for number in range(30_000, 65_536)],
        list({RNG.bytes(4): None for _ in range(5000)}),
    ],
    ids=["digits", "scattered digits", "little-endian", "high", "random"],
)
def test_fixed_width_keys_stay_that_wide(real):
    keys = fresh(pa.array(real, pa.large_binary()), 20_000, fixed_length=True)
    assert {len(key) for key in keys} == {len(real[0])}


@pytest.mark.slow
def test_an_effect_simulates_more_records_than_there_are_keys():
    treated = RNG.random(200) < 0.5
    data = {"id": np.arange(200, dtype="uint8"), "treated": treated, "y": 2 * treated + RNG.normal(0, 0.1, 200)}
    model = nc.fit(data, [("treated", "y")], seed=0)
    assert model.sample(50)["id"].to_numpy().min() >= 200
    assert model.effect("y", {"treated": True}, {"treated": False}).value == pytest.approx(2, abs=0.1)


def test_a_full_type_is_refused_with_the_remedy():
    model = nc.fit({"id": np.arange(256, dtype="uint8"), "x": RNG.normal(size=256)}, max_epochs=1)
    with pytest.raises(nc.NestcodecError, match=r"'id'.*room for only 0 keys.*wider type"):
        model.sample(1)
