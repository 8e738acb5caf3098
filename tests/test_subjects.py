"""Long-format tables, against the simulated clinic whose visits they are."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main
from nestcodec.examples import clinic
from nestcodec.subjects.panel import Panel, flat_schema, flatten

GRAPH = [tuple(name.removeprefix("visits.") for name in edge) for edge in clinic.graph]
ALWAYS, NEVER = {"treated": True}, {"treated": False}
pytestmark = pytest.mark.filterwarnings("ignore:.*extrapolates")


def visits(patients, do=None, seed=0):
    """Give a row for each visit, in no order."""
    nested = clinic.sample(patients, do and {f"visits.{name}": value for name, value in do.items()}, seed).to_pylist()
    rows = [
        {"patient": f"P{number:05}", "visit": place, "age": record["age"], **visit}
        for number, record in enumerate(nested)
        for place, visit in enumerate(record["visits"])
    ]
    return pd.DataFrame(rows).astype({"visit": "Int16"}).sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture(scope="module")
def real():
    return visits(5000)


@pytest.fixture(scope="module")
def model(real, tmp_path_factory):
    path = tmp_path_factory.mktemp("subjects") / "model"
    nc.fit(real, GRAPH, subject="patient", order_by="visit", seed=0).save(path)
    return nc.load(path)


def test_constants_are_lifted_despite_a_few_odd_rows_and_nesting_can_be_undone():
    subject = np.repeat(np.arange(200), 3)
    columns = {
        "tags": [[{"a": k % 7}] for k in subject],
        "key": pa.array(subject, mask=subject == 5),
        "town": pa.array(np.where(np.arange(600) == 7, "typo", (subject % 9).astype(str)), pa.string_view()),
        "moved": np.where(np.arange(600) % 30 == 1, -1, subject),
        "day": -np.arange(600),
    }
    table = pa.table(columns)
    panel = Panel.of(table, "key", "day")
    assert panel.constants == ("tags", "town")
    nested = panel.nest(table)
    assert (len(nested), nested.schema.names) == (202, ["tags", "key", "town", "(rows)"])
    assert nested["(rows)"][0].as_py() == [{"moved": 0, "day": -2}, {"moved": -1, "day": -1}, {"moved": 0, "day": 0}]
    back = flatten(nested, flat_schema(nested.schema, table.column_names, None)).to_pylist()
    expected = table.to_pylist()
    expected[7]["town"] = "2"
    assert sorted(back, key=lambda row: -row["day"]) == expected


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["a", "b", "a", None, None], pa.string_view()),
        pa.array([1, 2, 1, np.nan, np.nan], pa.float32()),
        pa.array([1, 2, 1, None, None]).cast(pa.decimal128(22)),
    ],
    ids=lambda keys: str(keys.type),
)
def test_subjects_may_be_of_any_type_that_holds_keys(keys):
    table = pa.table({"key": keys, "x": range(5)})
    rows = Panel.of(table, "key", None).nest(table)["(rows)"].to_pylist()
    assert [[row["x"] for row in own] for own in rows] == [[0, 2], [1], [3], [4]]


@pytest.mark.slow
def test_samples_are_flat_with_fresh_subjects_whose_rows_hang_together(model, real):
    ours = model.sample(20_001, seed=0).to_pandas()
    assert (len(ours), list(ours.dtypes.items())) == (20_001, list(real.dtypes.items()))
    assert not set(ours["patient"]) & set(real["patient"])
    patients = ours.groupby("patient", sort=False)
    assert (patients["age"].nunique() == 1).all()
    assert (patients.cumcount() == ours["visit"]).mean() > 0.999
    assert patients.size().mean() == pytest.approx(4.04, rel=0.06)
    in_order = real.sort_values(["patient", "visit"])
    persistence = [f["severity"].corr(f.groupby("patient")["severity"].shift()) for f in (ours, in_order)]
    assert persistence[0] == pytest.approx(persistence[1], abs=0.04)
    assert len(set(model.sample(subjects=50, seed=0)["patient"].to_pylist())) == 50
    shards = [model.sample_batches(101, seed=0, shard=(part, 2)).read_pandas() for part in range(2)]
    assert (list(map(len, shards)), set(shards[0]["patient"]) & set(shards[1]["patient"])) == ([50, 51], set())
    assert model.sample(0).schema == model.schema


@pytest.mark.slow
def test_effects_use_the_flat_names(model):
    assert set(model.graph.edges) >= set(GRAPH)
    # Both depend on lists' lengths, which are not targeted: their effect varies by about 0.2 with the fit's seed.
    assert model.effect("score", ALWAYS, NEVER, seed=0, n=20_000).value == pytest.approx(-2.93, abs=0.5)
    assert model.effect("length(rows)", ALWAYS, NEVER, seed=0, n=20_000).value == pytest.approx(2.98, abs=0.7)
    first = model.effect("rows[0].score", {"rows[0].treated": True}, NEVER, seed=0, n=4000)
    assert first.value == pytest.approx(-1, abs=0.12)


@pytest.mark.slow
def test_conditions_hold_in_every_row(model, real):
    ours = model.sample(3000, given={"age": nc.Range(low=65), "treated": True}, seed=0).to_pandas()
    truth = real[(real["age"] >= 65) & real["treated"]]
    assert (len(ours), ours["treated"].all(), ours["age"].min() >= 65) == (3000, True, True)
    assert ours["severity"].mean() == pytest.approx(truth["severity"].mean(), abs=0.1)
    ages = model.sample(subjects=3, given=pa.table({"age": [50.0, 60.0, 70.0]}), seed=0).to_pandas()
    assert ages.groupby("patient", sort=False)["age"].first().tolist() == [50, 60, 70]
    with pytest.raises(nc.NestcodecError, match=r"Too few rows.*'rows\[0\]\.score'"):
        model.sample(5, given={"score": 0.123})


@pytest.mark.slow
def test_counterfactuals_come_back_in_the_rows_own_order_with_their_other_columns(model):
    factual, truth = visits(400, seed=3), visits(400, NEVER, seed=3)
    factual = factual.assign(row=np.arange(len(factual)))
    odd = factual.index[factual["visit"] == 2][0]
    factual.loc[odd, "age"] += 1
    same = model.counterfactual(factual, {"treated": nc.PerRecord(factual["treated"])}, seed=0).to_pandas()
    pd.testing.assert_frame_equal(same, factual)
    ours = model.counterfactual(factual, NEVER, seed=0).to_pandas()
    assert not ours["treated"].any()
    assert ours["row"].dropna().is_monotonic_increasing
    both = ours.merge(truth, on=["patient", "visit"]).query("visit == 0")
    assert len(both) == 400
    assert np.std(both["score_x"] - both["score_y"]) < 0.1
    effect = model.effect("rows[0].score", ALWAYS, NEVER, records=factual, seed=0, n=4000)
    assert effect.value == pytest.approx(-1, abs=0.15)


@pytest.mark.slow
def test_imputing_and_scoring(model):
    records = visits(60, seed=4)
    holes = records.assign(
        score=records["score"].mask(records["visit"] == 0), age=records["age"].mask(records["visit"] == 1)
    )
    filled = model.impute(holes, ["score", "age"], seed=0).to_pandas()
    pd.testing.assert_frame_equal(filled.drop(columns="score"), records.drop(columns="score"))
    first = filled[filled["visit"] == 0]
    assert np.std(first["score"] - 2 * first["severity"] + first["treated"]) == pytest.approx(0.5, abs=0.15)
    scores = model.log_prob(records, by_field=True).to_pandas().set_index("patient")
    assert scores.index.tolist() == records["patient"].unique().tolist()
    np.testing.assert_allclose(scores.sum(axis=1), model.log_prob(records))
    residuals = records["score"] - 2 * records["severity"] + records["treated"]
    truth = (-2 * residuals**2 - np.log(0.5 * np.sqrt(2 * np.pi))).groupby(records["patient"]).sum()
    assert (scores["score"] - truth).abs().mean() < 0.25


@pytest.mark.slow
def test_the_commands_take_subjects(real, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nc.write(real[real["patient"] < "P01000"], "visits.csv")
    (tmp_path / "graph.csv").write_text("".join(f"{cause},{effect}\n" for cause, effect in GRAPH))
    for line in (
        "fit visits.csv --subject patient --order-by visit --graph graph.csv --seed 0 -o model",
        "sample model -o all.csv",
        "sample model -n 77 --do treated=true -o some.csv",
        "effect model rows[0].score --do treated=true --versus treated=false --seed 0 --json",
    ):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["value"] == pytest.approx(-1, abs=0.25)
    assert len(nc.read("all.csv")["patient"].unique()) == 1000
    assert nc.read("some.csv")["treated"].to_pylist() == [True] * 77


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject": "patint"}, "Did you mean 'patient'"),
        ({"subject": "patient", "order_by": "vist"}, "Did you mean 'visit'"),
        ({"order_by": "visit"}, "with subject="),
        ({"subject": "score"}, "whole numbers or text"),
        ({"subject": "ward"}, "only 3 subjects"),
        ({"subject": "patient", "graph": [*GRAPH, ("score", "scor")]}, "'scor'.*Did you mean 'score'"),
        (
            {"subject": "patient", "order_by": "visit", "graph": GRAPH[:1], "drop": "ward"},
            "leaves out 'treated', 'score'",
        ),
        ({"public": ["agee"]}, "`public` names 'agee'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(nc.NestcodecError, match=message):
        nc.fit(visits(30).assign(ward=lambda frame: frame.index % 3), **options)


@pytest.mark.slow
def test_per_record_values_need_subjects(model):
    with pytest.raises(nc.NestcodecError, match="ask for subjects="):
        model.sample(2, do={"age": nc.PerRecord([50.0, 60.0])})
    with pytest.raises(nc.NestcodecError, match="takes the place of `n`"):
        model.sample(2, subjects=2)
