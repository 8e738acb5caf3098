"""The order of drawing follows from the data and the names, whatever the order of the columns."""

import numpy as np
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.constraints.ordering import preferred_order
from nestcodec.rules import Field
from nestcodec.training.preparation import prepared


def trips(n=400):
    rng = np.random.default_rng(0)
    start = np.datetime64("2022-01-01", "s") + rng.integers(10**7, size=n).astype("m8[s]")
    distance = rng.gamma(2, 2, n).round(2)
    fare, tip, lengths = (
        (3 + 2 * distance + rng.random(n)).round(2),
        rng.gamma(2, size=n).round(2),
        rng.integers(4, size=n),
    )
    stops = {"wait": rng.gamma(2, size=lengths.sum()), "kind": rng.choice(["fuel", "toll"], lengths.sum())}
    return pa.table(
        {
            "total": (fare + tip).round(2),
            "distance": distance,
            "end": start + (200 * distance * rng.lognormal(0, 0.2, n)).astype("m8[s]"),
            "stops": pa.ListArray.from_arrays(
                np.append([0], lengths.cumsum()), pa.record_batch(stops).to_struct_array()
            ),
            "tip": tip,
            "seats": rng.integers(1, 5, n),
            "start": start,
            "fare": fare,
            "zone": rng.choice(list("abcdefgh"), n),
            "way": rng.choice(["card", "cash"], n),
        }
    )


def permuted(table, seed):
    order = np.random.default_rng(seed).permutation(table.num_columns).tolist()
    item = pa.struct(reversed(list(table["stops"].type.value_type)))
    return pa.Table.from_pylist(table.to_pylist(), table.schema.set(3, pa.field("stops", pa.list_(item)))).select(order)


def learned(data, **options):
    """Give each struct's parents in the order of drawing, and what each leaf prints."""
    with prepared(data, 0, **options) as found:
        codecs = list(found.root.codec.field_codecs())
    orders = {path: list(codec.parents.items()) for path, codec in codecs if hasattr(codec, "parents")}
    return orders, sorted((path, codec.describe()) for path, codec in codecs)


GRAPHS = {
    "plain": {},
    "others": {"graph": [("way", "tip"), ("zone", "tip"), ("seats", "tip")], "others": "causes"},
    "block": {"graph": [(nc.Block("start", "end", "distance"), "fare"), "seats", "zone"], "others": "effects"},
}


@pytest.mark.parametrize("options", GRAPHS.values(), ids=GRAPHS)
def test_permuted_columns_give_the_same_tree(options):
    expected = learned(trips(), **options)
    assert all(learned(permuted(trips(), seed), **options) == expected for seed in range(3))


def test_times_come_first_then_classes_then_numbers():
    order = [name for name, _ in learned(trips())[0][()]]
    assert order[:5] == ["start", "end", "way", "zone", "seats"]
    assert order[-1] == "stops"


def test_a_stated_order_stands():
    data, order = trips().select(["way", "distance", "start"]), ["distance", "way", "start"]
    codec = nc.StructCodec(dict(nc.from_schema(data.schema).fields), order)
    assert [name for name, _ in learned(data, codec=codec)[0][()]] == order


def test_related_fields_of_a_wide_table_are_neighbours():
    rng = np.random.default_rng(0)
    causes, groups = rng.normal(size=(50, 1500)), rng.permutation(np.repeat(np.arange(50), 4))
    values = causes[groups] + rng.normal(size=(200, 1500))
    order = preferred_order({f"x{at}": Field(own, pa.float64()) for at, own in enumerate(values)}, nearest=6)
    assert np.count_nonzero(np.diff(groups[[int(name[1:]) for name in order]])) == 49


@pytest.mark.slow
def test_permuted_columns_give_the_same_samples(tmp_path):
    one, other = (nc.fit(data, seed=0, max_epochs=2, **GRAPHS["others"]) for data in (trips(), permuted(trips(), 0)))
    other.save(tmp_path / "model")
    assert one.sample(50, seed=0).to_pylist() == nc.load(tmp_path / "model").sample(50, seed=0).to_pylist()
