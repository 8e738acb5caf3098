import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from click.testing import CliRunner

import nestcodec as nc
from nestcodec.cli import main


def run(line, status=0):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cli"), np.random.default_rng(0)
    age = rng.integers(20, 70, 2000)
    treated = rng.random(2000) < age / 90
    table = {
        "zip": rng.choice(["01234", "98765", "=1+1"], 2000),
        "age": age,
        "start": (19_000 + rng.integers(300, size=2000)).astype("datetime64[D]"),
        "treated": treated,
        "pain": np.round(age / 10 - 2 * treated + rng.normal(size=2000), 1),
    }
    nc.write(pa.table(table), folder / "trial.csv")
    (folder / "graph.dot").write_text("digraph { age -> treated -> pain; age -> pain; zip; start }")
    run(f"fit {folder}/trial.csv --graph {folder}/graph.dot --seed 0 -o {folder}/trial.model")
    return folder


@pytest.fixture
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


pytestmark = pytest.mark.usefixtures("inside")


def test_info_and_sample():
    assert "pain: Numerical(steps of 0.1)  <- age, treated" in run("info trial.model").stdout
    result = run("sample trial.model -n 300 --do treated=YES --do 'start += 2 days' --given 'age>=60' -o out.csv")
    assert result.output == ""
    ours = nc.read("out.csv")
    assert (ours.num_rows, ours.schema) == (300, nc.read("trial.csv").schema)
    assert set(ours["zip"].to_pylist()) == {"01234", "98765", "=1+1"}
    assert pc.all(ours["treated"]).as_py()
    assert pc.min(ours["age"]).as_py() == 60


@pytest.mark.slow
def test_effects():
    effect = json.loads(run("effect trial.model pain --do treated=true --versus treated=false --json").stdout)
    assert effect["value"] == pytest.approx(-2, abs=0.2)
    assert "effect: 0 " in run("effect trial.model zip=01234 --do age-=1").stdout
    line = "interval trial.csv pain --graph graph.dot --do treated=1 --versus treated=0 --seed 0 --json"
    interval = json.loads(run(line).stdout)
    assert -2.6 < interval["low"] < -2 < interval["high"] < -1.4
    run("report trial.csv trial.csv --model trial.model --treatment treated --outcome pain -o effect.html")
    reported = re.search(r"Effect: (\S+) \(95%.*Covariate balance", Path("effect.html").read_text("utf-8"), re.DOTALL)
    assert float(reported[1]) == pytest.approx(interval["value"], abs=0.01)


def test_commands_on_records(folder):
    (folder / "one.csv").write_text("zip,age,start,treated,pain\n98765,50,2022-03-01,true,3.0\n")
    rows = "98765,50,2022-03-01,true,\n98765,60,2022-03-01,false,\n98765,50,2022-03-01,true,4.2\n"
    (folder / "holes.csv").write_text("zip,age,start,treated,pain\n" + rows * 300)
    run("counterfactual trial.model one.csv --do treated=no -o what-if.jsonl")
    [record] = nc.read("what-if.jsonl").to_pylist()
    assert (record["zip"], record["treated"], record["pain"]) == ("98765", False, pytest.approx(5, abs=0.4))
    run("impute trial.model holes.csv --field pain --seed 0 -o filled.parquet")
    filled = nc.read("filled.parquet")
    assert filled["age"].to_pylist() == [50, 60, 50] * 300
    treated, untreated, known = filled["pain"].to_numpy().reshape(300, 3).T
    assert (treated.mean(), untreated.mean()) == pytest.approx((3, 6), abs=0.25)
    assert (treated.std(), untreated.std()) == pytest.approx((1, 1), abs=0.2)
    assert set(known) == {4.2}
    run("log-prob trial.model one.csv --by-field -o scores.csv")
    assert nc.read("scores.csv")["zip"][0].as_py() == pytest.approx(np.log(1 / 3), abs=0.1)


@pytest.mark.slow
def test_evaluate_and_report(folder):
    run("sample trial.model --seed 0 -o synthetic.parquet")
    assert json.loads(run("evaluate trial.csv synthetic.parquet --json").stdout)["detect"] < 0.56
    run("report trial.csv synthetic.parquet --model trial.model --treatment age --outcome pain -o report.html")
    assert "CausalStruct" in (folder / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_related_tables_go_from_files_to_synthetic_files(folder):
    rng = np.random.default_rng(0)
    nc.write(pa.table({"id": np.arange(200), "vip": rng.random(200) < 0.5}), "users.csv")
    nc.write(
        pa.table({"no": np.arange(600), "user": rng.integers(200, size=600), "day": rng.integers(99, size=600)}),
        "orders.csv",
    )
    nc.write(pa.table({"order": rng.integers(600, size=900), "count": rng.integers(1, 4, 900)}), "lines.csv")
    run("nest users.csv --key id --child orders.csv user --child lines.csv order --under lines=orders.no "
        "--order-by orders=day -o users.parquet")  # fmt: skip
    run("fit users.parquet --max-epochs 3 -o users.model")
    run("sample users.model -o fake.parquet")
    run("unnest fake.parquet -o fake")
    users, orders, lines = (nc.read(f"fake/{name}.csv") for name in ("users", "orders", "lines"))
    assert orders.column_names == ["no", "user", "day"]
    assert set(orders["user"].to_pylist()) <= set(users["id"].to_pylist())
    assert set(lines["order"].to_pylist()) <= set(orders["no"].to_pylist())
    assert len(lines) == pytest.approx(900, rel=0.3)
    assert "may be a real table" in run("unnest fake.parquet -o .", status=1).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample trial.model --do treatd=true -o x.csv", "Did you mean 'treated'"),
        ("sample trial.model --do treated -o x.csv", "takes FIELD="),
        ("sample trial.model --do age=3.5 -o x.csv", "whole numbers"),
        ("sample trial.model --do start=01/02/2022 -o x.csv", "could mean"),
        ("sample trial.model --do zip=1234 -o x.csv", "Did you mean '01234'"),
        ("sample trial.model --shard 1/2 -o x.csv", "same seed"),
        ("sample trial.model -o x.xlsx", "xlsx"),
        ("sample trial.csv -o x.csv", "not a nestcodec model"),
        ("fit trial.csv -o trial.csv", "also the input"),
        ("fit trial.csv -o nowhere/x.model", "does not exist"),
        ("fit trial.csv --codec age=fancy -o x.model", "not a codec"),
        ("effect trial.model zip --do treated=1", "must be a number"),
    ],
)
def test_a_mistake_gives_one_message_and_no_file(folder, line, message):
    result = run(line, status=1)
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert not list(folder.glob("x.*"))


def test_every_commands_help_has_an_example_and_loads_nothing_heavy():
    for name in main.commands:
        assert f"nestcodec {name} " in run([name, "--help"]).stdout
    code = "import sys, nestcodec.cli; print(sorted({'jax', 'pyarrow', 'numpy', 'networkx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
