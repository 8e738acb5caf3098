"""Limits, streaming, devices, processes and interruptions."""

import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from own_codec import PoissonCodec
from own_parts import REPLACED
from scipy.stats import ks_2samp

import nestcodec as nc
from benchmarks.suites.scale import depth
from nestcodec.cli import main
from nestcodec.examples import clinic, collider
from nestcodec.files import streams
from nestcodec.runtime.batches import capacities_for, cut
from nestcodec.training import corpus, loop

DATA = collider.sample(3000)


def python(code, *arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options
    )


def succeed(*processes):
    for process in processes:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors


def test_limits_shorten_the_schedule():
    history = nc.fit(DATA, max_epochs=2, validation=DATA.slice(0, 100)).history
    assert (history.stopped_by, round(history.epochs)) == ("max_epochs", 2)
    assert nc.fit(DATA, max_seconds=1e-3).history.stopped_by == "max_seconds"


def test_a_fit_that_is_cut_far_short_says_so(tmp_path):
    with pytest.warns(nc.NestcodecWarning, match=r"^Training was cut short by `max_epochs` after 0\.\d+ epochs"):
        nc.fit(DATA, max_epochs=0.9)
    with pytest.warns(nc.NestcodecWarning, match=r"^Training was cut short .* Raise `max_seconds`"):
        nc.fit(DATA, max_seconds=1e-3)
    pq.write_table(DATA, tmp_path / "data.parquet")
    arguments = ["fit", tmp_path / "data.parquet", "-o", tmp_path / "model", "--max-epochs", 0.9]
    assert CliRunner().invoke(main, list(map(str, arguments))).stderr.startswith("Warning: Training was cut short")


@pytest.mark.filterwarnings("error")
def test_a_limit_that_costs_nothing_is_quiet():
    limited, whole = nc.fit(DATA, seed=0, max_epochs=12), nc.fit(DATA, seed=0)
    assert limited.history.stopped_by == "max_epochs"
    assert min(limited.history.validation_loss) == pytest.approx(min(whole.history.validation_loss), abs=0.05)


def test_training_stops_early_on_noise_and_keeps_the_best_weights():
    rng = np.random.default_rng(0)
    train, held_out = (pa.table({f"x{k}": rng.integers(8, size=300).astype(str) for k in range(12)}) for _ in range(2))
    model = nc.fit(train, validation=held_out, seed=0)
    assert model.history.stopped_by == "early stopping"
    assert -model.log_prob(held_out).mean() == pytest.approx(min(model.history.validation_loss), rel=1e-4)


@dataclass(frozen=True, eq=False, repr=False)
class Diverging(PoissonCodec):
    def loss(self, params, x, rate):
        return jnp.log(rate - 0.99)


def test_a_diverged_fit_is_an_error():
    with pytest.raises(nc.NestcodecError, match="diverged"):
        nc.fit({"x": np.arange(100) % 3}, codecs={"x": Diverging()})


@pytest.mark.slow
def test_a_fit_that_blows_up_goes_back_and_slows_down():
    steady = nc.fit(DATA, seed=0).log_prob(DATA).mean()
    model = nc.fit(DATA, seed=0, trainer=nc.Trainer(optimizer=nc.eigenbasis_adam(1.0)))
    gaps = np.diff(model.history.checked_at, prepend=0)
    assert gaps.max() > 1.5 * np.median(gaps)  # a check was discarded
    assert model.log_prob(DATA).mean() == pytest.approx(steady, abs=0.1)


def test_one_long_list_does_not_pad_every_batch():
    sizes = np.column_stack([np.ones(5000, int), np.append(np.full(4999, 2), [5000])])
    runs = list(cut(sizes, np.arange(5000), capacities_for(sizes, 512)))
    assert np.array_equal(np.concatenate([rows for rows, _ in runs]), np.arange(5000))
    assert all((sizes[rows].sum(axis=0) <= shape).all() for rows, shape in runs)
    assert sum(shape[1] for _, shape in runs) < 2 * sizes[:, 1].sum()


def test_a_rare_list_does_not_pad_its_siblings():
    rng = np.random.default_rng(0)
    sizes = np.column_stack([np.ones(5000, int), rng.poisson([20, 8], (5000, 2)), 30 * (rng.random(5000) < 0.01)])
    runs = list(cut(sizes, np.arange(5000), capacities_for(sizes, 512)))
    assert sum(shape[1:].sum() for _, shape in runs) < 1.3 * sizes[:, 1:].sum()


@pytest.mark.slow
def test_lists_five_deep_train_without_diverging():
    checks = np.diff(nc.fit(next(depth(5)), seed=0).history.checked_at, prepend=0)
    assert checks.max() < 1.5 * np.median(checks)  # none was discarded


@pytest.mark.slow
def test_sorted_files_larger_than_memory_are_shuffled_and_lose_no_extreme(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "IN_MEMORY_BYTES", 400_000)
    monkeypatch.setattr(streams, "_PART_BYTES", 50_000)
    table = collider.sample(40_000).sort_by("x1")
    table = table.set_column(1, "x2", pa.array(table["x2"].to_numpy(), mask=np.arange(40_000) == 39_000))
    ds.write_dataset(table, tmp_path, format="parquet", max_rows_per_file=5000, max_rows_per_group=2500)
    with corpus.open_corpus(ds.dataset(tmp_path), table.schema, None, seed=0) as found:
        shards = [read().field("x1") for read in found.shards]
        assert len(shards) > 5
        assert all(ks_2samp(shard, table["x1"]).pvalue > 1e-3 for shard in shards)
        assert sorted(pa.concat_arrays([*shards, found.validation.field("x1")]).to_pylist()) == table["x1"].to_pylist()
        assert (found.sample.field("x2").null_count, pc.min_max(found.sample.field("x3"))) == (
            1,
            pc.min_max(table["x3"]),
        )
    model = nc.fit(tmp_path, seed=0, max_epochs=3)
    assert ks_2samp(model.sample(20_000, seed=0)["x1"], table["x1"]).statistic < 0.025
    np.testing.assert_allclose(np.sort(model.log_prob(tmp_path)), np.sort(model.log_prob(table)), atol=1e-3)


SHUFFLING = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
import nestcodec as nc
from nestcodec.training import corpus, loop
corpus.IN_MEMORY_BYTES = 20_000

def pause(self, *_):
    shards = self.loader._corpus.shards
    print(len(shards), sum(len(read()) for read in shards) + int(self.held_out), flush=True)
    time.sleep(100)

loop.TrainingLoop.run = pause
nc.fit(sys.argv[1])
"""


def test_a_large_fit_needs_few_open_files_and_leaves_none_when_killed(tmp_path):
    data, temporary = tmp_path / "data", tmp_path / "temporary"
    temporary.mkdir()
    ds.write_dataset(collider.sample(40_000), data, format="parquet", max_rows_per_file=400, max_rows_per_group=400)
    process = python(SHUFFLING, data, env=os.environ | {"TMPDIR": str(temporary)}, stdout=subprocess.PIPE)
    counts = process.stdout.readline().split()
    process.kill()
    errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors
    assert int(counts[0]) > 256
    assert int(counts[1]) == 40_000
    assert not list(temporary.iterdir())


def test_a_checkpoint_may_lie_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    (tmp_path / "state").write_text("something else")
    with pytest.raises(nc.NestcodecError, match="some other file"):
        nc.fit(DATA, max_epochs=2, checkpoint="~/state")
    (tmp_path / "state").unlink()
    nc.fit(DATA, max_epochs=2, checkpoint="~/state")
    assert not list(tmp_path.iterdir())


FIT = """
import os, sys, jax
if len(sys.argv) > 3:
    jax.distributed.initialize(sys.argv[3], 2, int(sys.argv[4]), coordinator_bind_address=sys.argv[3])
import nestcodec as nc
from own_parts import REPLACED
trainer = REPLACED if os.environ.get("REPLACED") else None
nc.fit(sys.argv[1], seed=0, max_epochs=6, trainer=trainer).save(sys.argv[2])
"""


def environment(trainer, **variables):
    path = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    return os.environ | variables | {"PYTHONPATH": path, "REPLACED": "yes" if trainer else ""}


@pytest.mark.slow
@pytest.mark.parametrize("trainer", [None, REPLACED], ids=["default", "replaced"])
def test_several_devices_give_the_fit_of_one(trainer, tmp_path):
    pq.write_table(DATA, tmp_path / "data.parquet")
    succeed(
        python(FIT, tmp_path / "data.parquet", tmp_path / "model", env=environment(trainer, JAX_NUM_CPU_DEVICES="4"))
    )
    several, one = nc.load(tmp_path / "model"), nc.fit(DATA, seed=0, max_epochs=6, trainer=trainer)
    np.testing.assert_allclose(several.log_prob(DATA), one.log_prob(DATA), atol=0.05)
    if trainer:  # its steps hold the same records on any number of devices
        assert several.history.validation_loss[-1] == pytest.approx(one.history.validation_loss[-1], rel=1e-5)


@pytest.mark.parametrize(
    ("simulator", "trainer"),
    [
        (collider, None),
        pytest.param(clinic, None, marks=pytest.mark.slow),
        pytest.param(collider, REPLACED, marks=pytest.mark.slow),
    ],
    ids=["flat", "nested", "replaced"],
)
def test_two_processes_give_one_model_as_good_as_that_of_one(simulator, trainer, tmp_path):
    records, held_out = simulator.sample(2000), simulator.sample(3000, seed=1)
    pq.write_table(records.sort_by(records.column_names[0]), tmp_path / "data.parquet", row_group_size=500)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    variables = environment(trainer, GLOO_SOCKET_IFNAME="lo")
    succeed(
        *(python(FIT, tmp_path / "data.parquet", tmp_path / f"{n}.model", address, n, env=variables) for n in [0, 1])
    )
    first, second = (nc.load(tmp_path / f"{number}.model") for number in (0, 1))
    assert jax.tree.all(jax.tree.map(np.array_equal, first.params, second.params))
    one = nc.fit(records, seed=0, max_epochs=6, trainer=trainer)
    assert first.log_prob(held_out).mean() == pytest.approx(one.log_prob(held_out).mean(), abs=0.05)


INTERRUPTIBLE = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
from nestcodec.cli import main
from nestcodec.training import loop
loop.SECONDS_BETWEEN_CHECKPOINTS, save = 0, loop.Checkpoint.save
loop.Checkpoint.save = lambda self, arrays, notes: notes["step"] > 60 and (save(self, arrays, notes), time.sleep(100))
main(sys.argv[1:])
"""


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fit_resumes_to_the_result_of_an_unbroken_one(interruption, tmp_path):
    data, output, checkpoint = tmp_path / "data.parquet", tmp_path / "model", tmp_path / "model.checkpoint"
    pq.write_table(DATA, data)
    process = python(INTERRUPTIBLE, "fit", data, "-o", output, "--seed", 5)
    while not checkpoint.exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert not output.exists()
    with pytest.raises(nc.NestcodecError, match="other data"):
        nc.fit(DATA.slice(1), checkpoint=checkpoint)
    resumed, unbroken = nc.fit(data, checkpoint=checkpoint), nc.fit(data, seed=5)
    assert resumed.history == unbroken.history
    assert jax.tree.all(jax.tree.map(np.array_equal, resumed.params, unbroken.params))
    assert not checkpoint.exists()


def test_a_full_disk_or_a_kill_leaves_the_earlier_file_intact(loan_model, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")  # which would meet the full disk first
    model, output, command = tmp_path / "model", tmp_path / "out.parquet", "from nestcodec.cli import main; main()"
    loan_model.save(model)
    output.write_text("earlier")
    saved = model.read_bytes()

    no_room = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); "
    saving = python(no_room + "import nestcodec as nc; nc.load(sys.argv[1]).save(sys.argv[1])", model)
    assert "earlier file of that name is untouched" in saving.communicate()[1]
    sampling = python(no_room + command, "sample", model, "-o", output)
    assert sampling.communicate()[1].startswith("Error: Cannot write")
    assert sorted(tmp_path.iterdir()) == [model, output]
    sampling = python(command, "sample", model, "-n", 10**9, "-o", output)
    while not any(file.stat().st_size > 10_000 for file in tmp_path.glob(".*.tmp")) and sampling.poll() is None:
        time.sleep(0.05)
    sampling.kill()
    sampling.communicate()
    assert (model.read_bytes(), output.read_text()) == (saved, "earlier")
