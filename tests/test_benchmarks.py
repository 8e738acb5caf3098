import json

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist, pdist

from benchmarks import report
from benchmarks.__main__ import main
from benchmarks.distances import biased_mmd, fine_mmd
from benchmarks.harness import Answer, Job, Settings, query, run
from benchmarks.networks import read_bif
from benchmarks.suites import causal, fidelity, table1
from benchmarks.suites.effects import nesting
from benchmarks.systems import OURS, TRUTH
from benchmarks.trials import Trial
from nestcodec.examples import loan

SPRINKLER = """
variable RAIN { type discrete [ 2 ] { YES, NO }; }
variable HOSE { type discrete [ 2 ] { ON, OFF }; }
variable LAWN { type discrete [ 2 ] { WET, DRY }; }
probability ( LAWN | HOSE, RAIN ) { (ON, YES) 1.0, 0.0; (OFF, YES) 0.8, 0.2; (ON, NO) 0.9, 0.1; (OFF, NO) 0.0, 1.0; }
probability ( RAIN ) { table 0.2, 0.8; }
probability ( HOSE | RAIN ) { (YES) 0.1, 0.9; (NO) 0.4, 0.6; }
"""


@pytest.fixture
def settings(tmp_path):
    return Settings(out=tmp_path)


def kernel_matrices(x, y):
    b = pdist(np.vstack([x, y]), "sqeuclidean").mean()
    pairs = (x, x), (y, y), (x, y)
    return [sum(np.exp(-cdist(*pair, "sqeuclidean") / (2.0**j * b)) for j in range(-2, 3)) for pair in pairs]


def test_both_distances_agree_with_their_definitions():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(300, 3)), 0.3 + 1.2 * generator.standard_t(4, size=(420, 3))
    xx, yy, xy = kernel_matrices(x, y)
    assert biased_mmd(x, y) == pytest.approx(100 * (xx.mean() + yy.mean() - 2 * xy.mean()), rel=1e-3)
    unbiased = 100 * (xx[np.triu_indices(300, 1)].mean() + yy[np.triu_indices(420, 1)].mean() - 2 * xy.mean())
    assert fine_mmd(x, y, seed=0, frequencies=4096) == pytest.approx(unbiased, rel=0.03)


def test_fine_mmd_has_no_floor():
    pairs = np.random.default_rng(0).normal(size=(200, 2, 50, 2))
    assert np.mean([biased_mmd(x, y) for x, y in pairs]) > 8
    assert abs(np.mean([fine_mmd(x, y, seed) for seed, (x, y) in enumerate(pairs)])) < 1


@pytest.mark.parametrize(("name", "count"), [("collider", 8), ("mgraph", 8), ("loan", 14)])
def test_the_papers_interventions_are_all_there(settings, name, count):
    assert len(Trial(name, 0, settings).worlds[1:]) == count


def test_table1_scores_the_truth_at_its_floor_and_a_model_that_ignores_do_far_above(settings):
    trial = Trial("collider", 0, settings)
    [answers] = run(TRUTH, [trial.job(TRUTH, 2500, {})], settings)
    assert 0.05 < table1.score(trial, answers, 2500)["interventional"] < 0.4
    deaf = dict.fromkeys(answers, answers["sample 0"])
    assert table1.score(trial, deaf, 2500)["interventional"] > 1


def test_counterfactual_error_is_in_training_deviations(settings):
    trial = Trial("collider", 0, settings)
    offset, answers = 0.1 * trial.train["x3"].to_numpy().std(), {}
    for world, do in enumerate(trial.worlds):
        truth = trial.simulator.sample(50, do=do, seed=trial.stream(2))
        answers[f"counterfactual {world}"] = Answer(truth.set_column(2, "x3", [truth["x3"].to_numpy() + offset]))
    assert causal.counterfactual_errors(trial, answers) == pytest.approx({"RMSE": 0.1, "RMSE all": 0.1})


def test_a_discrete_field_on_the_way_leaves_a_counterfactual_open(settings):
    trial = Trial("insurance", 0, settings)
    world = next(number for number, do in enumerate(trial.worlds) if "mileage" in do)
    assert trial.descendants(world) == ["claims", "cost", "premium", "renewed"]
    assert causal.determined(trial, world) == ["premium"]


def test_ratios_leave_out_the_papers_models_and_missing_answers():
    errors = {"loan": (9, 1), "wages": (1, 4), "shop": (3, 2), "dosing": (5, None)}
    rows = [
        {"data": name, "system": system, "RMSE": error}
        for name, pair in errors.items()
        for system, error in zip((OURS, "dowhy"), pair, strict=True)
    ]
    [summary] = causal.ratios(rows, ["dowhy"])
    assert (summary["models"], summary["ratio of means"], summary["wins"]) == (2, 4 / 6, 1)


def test_a_worker_answers_times_and_passes_on_refusals(settings):
    queries = {
        "kept": query("sample", n=7, do={"G": 1}, seed=4),
        "timed": query("sample", keep=False, n=7),
        "refused": query("counterfactual"),
    }
    ballast = np.ones(50_000_000)  # The parent's memory is not the worker's.
    [answers] = run(TRUTH, [Job(loan.sample(5), 0, {"simulator": "loan"}, queries)], settings)
    assert answers["kept"].value.equals(loan.sample(7, do={"G": 1}, seed=4))
    assert answers["timed"].value is None
    assert answers["timed"].seconds > 0
    assert 0 < answers["fit"].peak_megabytes < ballast.nbytes / 2**20
    assert "reference" in answers["refused"].refusal


def test_a_failed_worker_is_an_error_with_its_output(settings):
    with pytest.raises(click.ClickException, match="KeyError: 'absent'"):
        run(TRUTH, [Job(loan.sample(5), 0, {"simulator": "absent"}, {})], settings)


def test_a_network_gives_marginals_worked_by_hand(tmp_path):
    (tmp_path / "lawn.bif").write_text(SPRINKLER)
    network = read_bif(tmp_path / "lawn.bif")
    assert network.marginal("LAWN", {"HOSE": "OFF"}) == pytest.approx([0.16, 0.84])
    assert network.marginal("RAIN", {"HOSE": "OFF"}) == pytest.approx([0.2, 0.8])
    counted = network.counted(network.sample(50_000, seed=0))
    assert counted.marginal("LAWN", {}) == pytest.approx([0.452, 0.548], abs=0.01)


def test_alarm_has_its_listed_edges(shared_data):
    edges = (shared_data / "alarm" / "edges.csv").read_text().split()[1:]
    assert set(read_bif(shared_data / "alarm" / "alarm.bif").graph.edges) == {tuple(e.split(",")) for e in edges}


def test_regrouping_moves_columns_and_keeps_values():
    flat = loan.sample(5)
    nested = nesting.nest(flat, nesting.LOAN_PATHS)
    assert nested.column_names == ["person", "money"]
    assert nested.flatten().flatten().equals(flat.rename_columns(nesting.LOAN_PATHS))


def test_confounders_bias_the_naive_effect_and_adjusting_recovers_it():
    table = nesting.confounded(40_000, 30, seed=0)
    *z, t, y = (column.to_numpy() for column in table.columns)
    assert y[t].mean() - y[~t].mean() > nesting.TRUE_EFFECT + 0.5
    design = np.stack([t, t * z[0], np.abs(z[1]), np.ones(len(t)), *z], axis=1)
    assert np.linalg.lstsq(design, y)[0][0] == pytest.approx(nesting.TRUE_EFFECT, abs=0.04)


def test_any_folder_with_both_halves_is_a_data_set(tmp_path):
    for path in ("whole/train", "whole/test", "half/train"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": range(100)}), tmp_path / f"{path}.parquet")
    settings = Settings(out=tmp_path, data=tmp_path, records=30)
    assert fidelity.data_sets(settings) == ["whole"]
    assert [len(half["x"].unique()) for half in fidelity.halves("whole", 0, settings)] == [30, 30]


def test_a_report_averages_seeds_and_keeps_each_run(settings):
    runs = [{"data": "a|b", "seed": seed, "error": error, "unused": None} for seed, error in enumerate([1.0, 2.0])]
    table = report.Table("T", report.averaged(runs, "data"), {"data": "", "error": ".2f", "unused": "d"}, runs=runs)
    assert report.write("demo", [table], settings) == "## T\n\n| data | error |\n| --- | ---: |\n| a\\|b | 1.50 |\n"
    assert json.loads((settings.out / "demo.json").read_text())["tables"][0]["runs"] == runs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("causal --peers dowy", "no peer 'dowy'"),
        ("causal --peers flow --python causal=absent/python", "has no Python at absent/python"),
        ("table1 --only wages", "Choose from loan, collider, mgraph"),
        ("effects", "Give --data a folder that holds alarm/"),
        ("fidelity", "Give its folder with --data"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, arguments, message):
    result = CliRunner().invoke(main, [*arguments.split(), "--out", str(tmp_path)])
    assert result.exit_code == 2
    assert message in result.output
