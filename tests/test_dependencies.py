"""Samples keep functional dependencies: in either order, at nulls, on long tails and on dirty rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.schemas.characters import unlike
from nestcodec.training.layout import ParameterLayout
from nestcodec.training.preparation import prepared

ROWS = 3000
TOWNS = np.array([f"town {letter}{number}" for letter in "abcdefgh" for number in range(10)])
COUNTIES = np.array(["east", "north", "south", "west"])[np.arange(80) % 4]
RATES = np.round(np.linspace(1.5, 40, 80), 2)[::-1]
BANDS = np.array(["low", "middle", "high"])


def people(rng):
    """The last 30 towns are rare."""
    town = np.where(rng.random(ROWS) < 0.025, rng.integers(50, 80, ROWS), rng.integers(50, size=ROWS))
    has_town, married, income = rng.random(ROWS) > 0.1, rng.random(ROWS) < 0.6, rng.integers(5000, 90_000, ROWS)
    start = rng.integers(4, size=ROWS)
    end = (start + rng.integers(3, size=ROWS)) % 6
    return pd.DataFrame(
        {
            "county": np.where(has_town, COUNTIES[town], None),
            "rate": np.where(has_town, RATES[town], np.nan),
            "town": np.where(has_town, TOWNS[town], None),
            "miles": rng.integers(20, 900, (4, 6))[start, end],
            "start": np.array(list("ABCD"))[start],
            "end": np.array(list("UVWXYZ"))[end],
            "band": BANDS[np.searchsorted([30_000, 60_000], income, "right")],
            "income": income,
            "spouse": [
                {"age": int(age)} if own else None for own, age in zip(married, rng.integers(20, 80, ROWS), strict=True)
            ],
            "married": married,
        }
    )


def tree_of(data, **settings):
    with prepared(data, 0, **settings) as found:
        return str(found.root.codec)


def most_values(frame, keys, value):
    return frame.groupby(keys)[value].nunique().max()


@pytest.fixture(scope="module")
def real():
    rng = np.random.default_rng(0)
    return people(rng).join(claims(rng))


@pytest.fixture(scope="module")
def model(real):
    return nc.fit(real, seed=0, max_epochs=1)


BACKWARDS = [
    ("county", "town"),
    ("band", "income"),
    ("spouse", "married"),
    ("start", "miles"),
    ("start", "end"),
    ("miles", "end"),
]


@pytest.fixture(scope="module")
def backwards(real):
    return nc.fit(real[list(dict.fromkeys(sum(BACKWARDS, ())))], BACKWARDS, seed=0, max_epochs=1)


def check(rows, real):
    frequent = rows[rows.town.isin(TOWNS)]
    assert (frequent.county == frequent.town.map(dict(zip(TOWNS, COUNTIES, strict=True)))).all()
    assert 0.005 < (rows.town.notna() & ~rows.town.isin(TOWNS)).mean() < 0.05
    assert most_values(rows, "town", "county") == 1
    assert (rows.town.isna() == rows.county.isna()).all()
    assert (rows.spouse.notna() == rows.married).all()
    assert (rows.band == BANDS[np.searchsorted([30_000, 60_000], rows.income, "right")]).all()
    routes = ["start", "end", "miles"]
    assert set(rows[routes].itertuples(index=False)) == set(real[routes].itertuples(index=False))


def test_dependents_follow_their_determinants(model, real):
    rows = model.sample(20_000, seed=0).to_pandas()
    check(rows, real)
    frequent = rows[rows.town.isin(TOWNS)]
    assert (frequent.rate == frequent.town.map(dict(zip(TOWNS, RATES, strict=True)))).all()
    assert most_values(rows, "town", "rate") == 1
    assert rows[~rows.town.isin(TOWNS)].county.nunique() > 1


@pytest.mark.slow
def test_determinants_that_the_graph_draws_later_are_limited(backwards, real):
    check(backwards.sample(20_000, seed=0).to_pandas(), real)


def test_a_saved_model_has_the_same_tables(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = nc.load(tmp_path / "model")
    assert str(loaded.codec) == str(model.codec)
    for one, other in zip(
        *(ParameterLayout.of(own.params).fixed_tables(own.params) for own in (loaded, model)), strict=True
    ):
        np.testing.assert_array_equal(one, other)


def test_a_record_that_breaks_a_rule_has_a_low_but_finite_score(model, real):
    usual = real[real.town == TOWNS[0]].head(3)
    scores = model.log_prob(pd.concat([usual, usual.assign(county="west"), usual.assign(miles=1 + usual.miles)]))
    assert np.isfinite(scores).all()
    assert (scores[3:] < np.tile(scores[:3], 2) - 20).all()


@pytest.mark.slow
def test_exceptions_come_at_their_real_rate_and_do_moves_a_dependent_or_cuts_it_loose():
    rng = np.random.default_rng(0)
    town, is_odd = rng.integers(40, size=6000), rng.random((2, 6000)) < 0.012
    county, rate = COUNTIES[town + is_odd[0]], RATES[town // 2 + 25 * is_odd[1]]
    real = pd.DataFrame({"town": TOWNS[town], "county": county, "rate": rate, "band": BANDS[town % 3]})
    model = nc.fit(real, [("town", name) for name in real.columns[1:]], seed=0, max_epochs=1)
    rows = model.sample(40_000, seed=0).to_pandas()
    for name, usual, odd in ("county", COUNTIES, is_odd[0]), ("rate", RATES[np.arange(80) // 2], is_odd[1]):
        share = (rows[name] != rows.town.map(dict(zip(TOWNS, usual, strict=True)))).mean()
        assert share == pytest.approx(odd.mean(), abs=0.003)
        assert f"determines(town, {name}), but for {100 * odd.mean():.2g}%" in str(model.codec)
    moved = model.counterfactual(real[:500], {"town": TOWNS[1]}, seed=0).to_pandas()
    assert (moved.band == BANDS[1]).all()
    assert (moved.rate == RATES[0]).mean() > 0.95
    assert model.counterfactual(real[:500], {"band": "low"}).to_pandas().equals(real[:500].assign(band="low"))


def test_four_odd_records_leave_no_trace(real):
    dirty = real.copy()
    rows = dirty.index[dirty.town == TOWNS[0]][:4]
    dirty.loc[rows, ["county", "band", "married"]] = pd.DataFrame(
        {"county": "west", "band": "high", "married": ~dirty.married[rows]}, rows
    )
    rules = [[part for part in tree_of(one).split("; ") if "determines" in part] for one in (real, dirty)]
    assert len(rules[0]) == len(rules[1]) >= 6
    assert "but for" not in tree_of(dirty)


def test_a_field_can_refuse_rules(real):
    codecs = {name: nc.CategoricalCodec(rules=False) for name in ("town", "county")}
    assert "determines" not in tree_of(real[["town", "county"]], codecs=codecs)


@pytest.mark.slow
def test_items_follow_their_record_and_a_field_decides_a_list():
    rng = np.random.default_rng(0)
    currencies = [f"{letter}{other}X" for letter in "ABCDEFGH" for other in "KLMNO"]

    def order():
        currency, is_paid = currencies[rng.integers(40 if rng.random() < 0.06 else 5)], bool(rng.random() < 0.7)
        lines = [{"currency": currency, "size": int(size)} for size in rng.integers(9, size=rng.integers(1, 4))]
        return {"lines": lines if is_paid else None, "currency": currency, "is_paid": is_paid}

    rows = (
        nc.fit(pa.Table.from_pylist([order() for _ in range(1000)]), seed=0, max_epochs=1)
        .sample(3000, seed=0)
        .to_pylist()
    )
    assert any(row["currency"] not in currencies for row in rows)
    assert all(line["currency"] == row["currency"] for row in rows for line in row["lines"] or ())
    assert all((row["lines"] is not None) == row["is_paid"] for row in rows)


def claims(rng):
    """Only cars have doors, and homes always have rooms. No one is paid who has not been assessed."""
    kind, is_assessed = rng.choice(["boat", "car", "home", "pet"], ROWS), rng.random(ROWS) < 0.7
    return pd.DataFrame(
        {
            "doors": np.where((kind == "car") & (rng.random(ROWS) < 0.6), rng.integers(2, 6, ROWS), np.nan),
            "rooms": np.where((kind == "home") | (rng.random(ROWS) < 0.4), rng.integers(1, 8, ROWS), np.nan),
            "paid": np.where(is_assessed & (rng.random(ROWS) < 0.5), rng.integers(1, 8, ROWS), np.nan),
            "assessed": np.where(is_assessed, rng.integers(1, 8, ROWS), np.nan),
            "kind": kind,
        }
    )


def test_one_sided_nulls_are_found_and_none_is_invented():
    real = claims(np.random.default_rng(0))
    tree = tree_of(real)
    assert tree.count(" or ") == 3
    assert 'kind != "home" or not is_null(rooms)' in tree
    assert " or " not in tree_of(real.apply(np.random.default_rng(0).permutation))


def test_one_sided_nulls_hold_in_samples(model):
    rows = model.sample(20_000, seed=0).to_pandas()
    assert rows.doors[rows.kind != "car"].isna().all()
    assert rows.rooms[rows.kind == "home"].notna().all()
    assert rows.paid[rows.assessed.isna()].isna().all()
    assert 0.05 < rows.doors[rows.kind == "car"].isna().mean() < 0.95


def test_a_spelled_text_is_never_a_frequent_one():
    taken = pa.array(["", "é", *(f"N{number}" for number in range(10, 90))], pa.large_string())
    texts = pa.concat_arrays([taken, pa.array(["N5"], taken.type)])
    changed = unlike(texts, lambda own: np.isin(own.to_pylist(), taken.to_pylist())).to_pylist()
    assert not set(changed) & set(taken.to_pylist())
    assert changed[-1] == "N5"
    assert {len(text) for text in changed[2:-1]} == {3}


def test_a_class_is_drawn_before_the_many_that_it_groups():
    rng = np.random.default_rng(0)
    plane = rng.integers(200, size=4000)
    flights = pd.DataFrame({"plane": [f"plane {n}" for n in plane], "carrier": BANDS[plane % 3]})
    model = nc.fit(flights, public=["plane"], seed=0, max_epochs=1)
    assert list(model.codec.order) == ["carrier", "plane"]
    assert len(pd.concat([flights, model.sample(4000, seed=0).to_pandas()]).drop_duplicates()) == 200
