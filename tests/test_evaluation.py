import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy.stats import ks_2samp

from nestcodec import NestcodecError
from nestcodec.evaluation import comparison, evaluate, views
from nestcodec.evaluation.levels import read_levels
from nestcodec.examples import clinic, loan
from nestcodec.report import write_report


def three(simulator, n):
    return [simulator.sample(n, seed=seed) for seed in range(3)]


def replaced(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.chunked_array([values]))


def test_fresh_real_data_scores_like_the_holdout():
    real, fresh, holdout = three(loan, 600)
    result = evaluate(real, fresh, holdout, target="G")
    scores, beside = result.scores(), result.holdout_scores()
    assert result.grade == "good"
    assert scores["closer"] == pytest.approx(0.5, abs=0.06)
    assert scores["tstr"] > 0.75
    for key, tolerance in {"shape": 2, "trend": 2, "detect": 0.07, "tstr": 0.05}.items():
        assert scores[key] == pytest.approx(beside[key], abs=tolerance)
    assert result.fields["A"].value == pytest.approx(100 * ks_2samp(real["A"], fresh["A"]).statistic)
    assert str(result).startswith(result.verdict)
    assert f"{scores['shape']:.3f}{beside['shape']:9.3f}" in str(result)


def test_a_shuffled_column_shows_in_pairs_detection_and_utility():
    real, fresh, holdout = three(loan, 800)
    shuffled = replaced(fresh, "L", fresh["L"].to_numpy()[::-1])
    result = evaluate(real, shuffled, holdout, target="L")
    assert result.fields["L"].value < 7
    assert all("L" in pair for pair in list(result.pairs)[:2])
    assert result.scores()["detect"] > 0.65
    assert result.utility.metric == "R²"
    assert result.scores()["tstr"] < 0.05 < 0.4 < result.holdout_scores()["tstr"]


def test_shuffled_lists_show_in_the_steps():
    real, fresh, _ = three(clinic, 1500)
    lists = fresh["visits"].combine_chunks()
    owners = pc.list_parent_indices(lists).to_numpy()
    order = np.lexsort([np.random.default_rng(0).random(len(owners)), owners])
    shuffled = replaced(fresh, "visits", pa.ListArray.from_arrays(lists.offsets, lists.flatten().take(order)))
    result = evaluate(real, shuffled)
    intact = evaluate(real, fresh)
    assert result.fields["visits.severity"] == intact.fields["visits.severity"]
    assert result.fields["visits.severity (step)"].value > intact.fields["visits.severity (step)"].value + 3
    assert (intact.grade, result.grade) == ("good", "fair")


@pytest.mark.parametrize("held", [0, 60, 400])
def test_blurred_copies_are_caught_whatever_the_holdout(held):
    real, fresh, holdout = three(loan, 400)
    holdout = holdout[:held] if held else None
    blurred = replaced(real, "S", real["S"].to_numpy() + 0.01)
    result = evaluate(real, blurred, holdout)
    assert result.identical.value == 0
    assert result.grade == "copies"
    assert not evaluate(real, fresh, holdout).copies


def test_a_few_exact_copies_are_caught_beyond_the_sampled_records(monkeypatch):
    monkeypatch.setattr(comparison, "RECORDS", 200)
    real = clinic.sample(3000)
    result = evaluate(real, pa.concat_tables([real[-10:], clinic.sample(190, seed=1)]))
    assert result.identical.value == 0.05
    assert result.copies


def test_records_that_repeat_by_chance_are_not_copies():
    rng = np.random.default_rng(0)
    real, fresh = (pa.table({name: rng.integers(4, size=500) for name in "abcd"}) for _ in range(2))
    result = evaluate(real, fresh)
    assert result.identical.value > 0.5
    assert result.grade == "good"


def test_many_rare_categories_do_not_set_the_real_half_apart():
    rng = np.random.default_rng(0)
    real, fresh = (pa.table({name: rng.integers(700, size=1000).astype(str) for name in "abc"}) for _ in range(2))
    assert evaluate(real, fresh).grade == "good"


def test_keys_are_left_out_and_do_not_hide_copies():
    real = loan.sample(200)
    keyed = [real.append_column("id", [np.arange(200) + start]) for start in (0, 1000)]
    result = evaluate(*keyed)
    assert result.keys == ("id",)
    assert result.identical.value == 1


def test_summaries_of_lists_match_a_worked_example():
    root = read_levels(pa.table({"x": [[9.0], [1.0, 4.0, None, 1.0], [], None, [2.0]]})[1:])
    (items,) = root.children
    (x,) = items.columns
    nan = np.nan
    np.testing.assert_equal(root.columns[0].values, [4, 0, nan, 1])
    expected = {
        views.first: [1, nan, nan, 2],
        views.mean: [2, nan, nan, 2],
        views.most: [4, nan, nan, 2],
        views.spread: [3**0.5, nan, nan, nan],
        views.step: [nan, 3, nan, nan, nan],
        views.earlier_mean: [nan, 1, 2.5, 2.5, nan],
    }
    for view, values in expected.items():
        np.testing.assert_allclose(view(items, x).values, values)


TWO_VALUES = [
    (pa.bool_(), True, False),
    (pa.uint64(), 1, 2**64 - 1),
    (pa.float16(), 1.0, float("inf")),
    (pa.decimal256(40, 2), Decimal("1.25"), Decimal("1.26")),
    (pa.string_view(), "a", "b"),
    (pa.binary(2), b"\xff\x00", b"ab"),
    (pa.dictionary(pa.int8(), pa.string()), "a", "b"),
    (pa.run_end_encoded(pa.int32(), pa.string()), "a", "b"),
    (pa.uuid(), b"a" * 16, b"b" * 16),
    (pa.date32(), dt.date(1, 1, 1), dt.date(2020, 1, 1)),
    (pa.date64(), dt.date(1900, 1, 1), dt.date(2020, 1, 1)),
    (pa.timestamp("ns", "Europe/Paris"), 1, 10**18),
    (pa.time32("ms"), 1, 2),
    (pa.time64("us"), 1, 2),
    (pa.duration("s"), -1, 2),
    (pa.month_day_nano_interval(), (1, 0, 0), (0, 1, 0)),
    (pa.list_(pa.list_(pa.int8())), [[1], [], None], [[1, 2]]),
    (pa.list_(pa.int8(), 2), [1, 2], [2, 1]),
    (pa.large_list_view(pa.string()), ["a"], ["b"]),
    (pa.map_(pa.string(), pa.list_(pa.int8())), [("a", [1])], [("a", [2])]),
    (pa.struct({"a": pa.struct({"b": pa.list_(pa.struct({"c": pa.int8()}))})}), {"a": {"b": [{"c": 1}]}}, {"a": None}),
]


@pytest.mark.parametrize(("kind", "one", "other"), TWO_VALUES, ids=[str(row[0]) for row in TWO_VALUES])
def test_every_type_is_measured(kind, one, other, monkeypatch):
    monkeypatch.setattr(comparison, "RECORDS", 29)
    real, wrong = (pa.table({"x": pa.array([v, v, None] * 10, kind), "none": pa.nulls(30)}) for v in (one, other))
    worst = next(iter(evaluate(real, wrong, real).fields.values()))
    assert worst.value > 60
    assert worst.holdout < 15


def test_lists_that_are_always_empty_score_badly():
    real = clinic.sample(100)
    result = evaluate(real, replaced(real, "visits", pa.array([[]] * 100, real["visits"].type)))
    assert result.scores()["visits.shape"] == 100
    assert result.grade == "poor"


def test_a_broken_pair_is_found_among_too_many_to_measure(monkeypatch):
    monkeypatch.setattr(comparison, "_PAIRS", 100)
    values = np.random.default_rng(0).normal(size=(2, 50, 100))
    values[0, 37] = values[0, 13]
    result = evaluate(*(pa.table({f"c{k}": column for k, column in enumerate(part)}) for part in values))
    assert len(result.pairs) <= 140
    assert next(iter(result.pairs)) == ("c13", "c37")


def test_a_target_inside_a_list_is_not_given_away():
    real, fresh, holdout = three(clinic, 150)
    assert 0.7 < evaluate(real, fresh, holdout, target="visits.severity").scores()["tstr"] < 0.98


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        (lambda table: table.drop_columns("age"), None, "has the field 'age'"),
        (lambda table: table[:0], None, "synthetic data has no records"),
        (lambda table: replaced(table, "age", pa.array(["old"] * 30)), None, "'age' is double .* but string"),
        (lambda table: replaced(table, "visits", pa.array([1] * 30)), None, "'visits' is list"),
        (lambda table: table, "visits.scor", "Did you mean 'visits.score'"),
    ],
)
def test_mistakes_are_named(change, target, message):
    real = clinic.sample(30)
    with pytest.raises(NestcodecError, match=message):
        evaluate(real, change(real), target=target)


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(NestcodecError, match=r"matplotlib.*\[report\]"):
        write_report(loan.sample(5), loan.sample(5), tmp_path / "report.html")


@pytest.mark.slow
def test_scores_agree_with_the_independent_scorer(shared_data, tmp_path):
    table = pq.read_table(shared_data / "cdnow" / "train.parquet")[:3000]
    rng = np.random.default_rng(0)
    table = table.take(rng.permutation(3000))
    busy = pc.list_value_length(table["purchases"]).to_numpy() > rng.integers(-1, 4, 3000)
    table = table.append_column("busy", [np.where(busy, "yes", "no")])
    synthetic = pa.concat_tables([table[:300], table[2300:]])
    synthetic = synthetic.append_column("size", [rng.normal(1, 1, 1000)])
    table = table.append_column("size", [rng.normal(0, 1, 3000)])
    paths = [tmp_path / f"{name}.parquet" for name in ("real", "holdout", "synthetic")]
    for path, part in zip(paths, (table[:1000], table[1000:2000], synthetic), strict=True):
        pq.write_table(part, path)
    command = [sys.executable, shared_data.parent / "score.py", *paths, "busy"]
    run = subprocess.run(command, capture_output=True, check=True, env={"OMP_NUM_THREADS": "1"})
    expected = json.loads(run.stdout)
    scores = evaluate(paths[0], paths[2], paths[1], target="busy").scores()
    assert len(expected) == 8
    for key, value in expected.items():
        assert scores[key] == pytest.approx(value, abs=0.04 if "detect" in key else 0.02), key


def test_distances_agree_with_sdmetrics():
    single, pairs = (pytest.importorskip(f"sdmetrics.{name}") for name in ("single_column", "column_pairs"))
    rng = np.random.default_rng(0)
    real, other = (
        pa.table({"x": rng.normal(p, 1, 300), "a": rng.binomial(3, p, 300).astype(str), "b": rng.random(300) < p})
        for p in (0.4, 0.6)
    )
    result, one, two = evaluate(real, other), real.to_pandas(), other.to_pandas()
    assert 1 - result.fields["x"].value / 100 == pytest.approx(single.KSComplement.compute(one.x, two.x))
    assert 1 - result.fields["a"].value / 100 == pytest.approx(single.TVComplement.compute(one.a, two.a))
    similarity = pairs.ContingencySimilarity.compute(one[["a", "b"]], two[["a", "b"]])
    assert 1 - result.pairs["a", "b"].value / 100 == pytest.approx(similarity)
