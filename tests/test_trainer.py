"""Each replaced part of training, against what NumPy gives for a model with one parameter."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from own_codec import PoissonCodec
from own_parts import PoissonBatcher, mean_gradient
from scipy.optimize import brentq
from scipy.stats import poisson

import nestcodec as nc
from nestcodec.examples import loan
from nestcodec.training import loop

COUNTS = np.append(np.random.default_rng(0).poisson(3, 180), np.full(20, 30))


@dataclass(frozen=True, eq=False, repr=False)
class OneRate(PoissonCodec):
    """A Poisson distribution with one parameter, its log rate r, so that the gradient of a count x is exp(r) - x."""

    name: str = "log_rate"

    def init(self, rng, socket):
        return {self.name: np.zeros(1, np.float32), "fixed": {"one": np.ones(1, np.float32)}}

    def decode(self, params, c, h):
        return jnp.broadcast_to(params["fixed"]["one"] * jnp.exp(params[self.name]), len(c))


def fitted(counts=COUNTS, validation=None, name="log_rate", limits=None, **parts):
    data, held_out = {"x": counts}, {"x": counts if validation is None else validation}
    options = {"trainer": nc.Trainer(**parts), "validation": held_out, "seed": 0, **(limits or {})}
    return nc.fit(data, codecs={"x": OneRate(name=name)}, **options)


def rate_of(model):
    return np.exp(np.diff(model.log_prob({"x": [0, 1]}))[0])


@dataclass(frozen=True)
class Always:
    rows: object
    batch_size: float

    def epoch(self, sizes, rng):
        return [self.rows]


EVERYONE = Always(np.arange(200), 200)


def test_an_optimiser_takes_its_own_steps_scaled_by_the_schedule():
    model = fitted(batcher=EVERYONE, optimizer=optax.sgd(0.1, momentum=0.5), limits={"max_epochs": 12})
    log_rate = velocity = 0.0
    for step in range(1, 13):
        velocity = 0.5 * velocity + np.exp(log_rate) - COUNTS.mean()
        log_rate -= 0.1 * min(step / 20, (13 - step) / 12 / 0.8) * velocity
    assert rate_of(model) == pytest.approx(np.exp(log_rate), rel=1e-4)


@pytest.mark.parametrize(("name", "cost"), [("log_rate", 0), ("rate_weights", 6 / 200)])
def test_a_name_picks_the_laplace_prior_whatever_the_estimator(name, cost):
    model = fitted(validation=[0, 9], name=name, batcher=EVERYONE, gradient=mean_gradient, optimizer=optax.sgd(0.05))
    last = -poisson.logpmf([0, 9], COUNTS.mean() - cost).mean()
    assert model.history.validation_loss[-1] == pytest.approx(last, abs=1e-3)


def test_only_the_records_of_the_batcher_are_learned():
    rows = np.flatnonzero(COUNTS < 4)
    model = fitted(validation=COUNTS[rows], batcher=Always(np.tile(rows, 3), 20))  # far more than it declares
    assert rate_of(model) == pytest.approx(COUNTS[rows].mean(), rel=0.01)


def test_poisson_sampling_may_give_empty_steps():
    model = fitted(COUNTS[:20], batcher=PoissonBatcher(0.5), limits={"max_epochs": 30})
    assert rate_of(model) == pytest.approx(COUNTS[:20].mean(), rel=0.1)
    assert np.isfinite(model.history.training_loss).all()


def clipped(objective, params, batch, key):
    each = jax.jacrev(objective.losses)(params, batch)
    scales = 1 / jnp.maximum(jax.vmap(optax.tree.norm)(each) / 2, 1)
    return jax.tree.map(lambda part: jnp.tensordot(scales, part, 1) / objective.batch_size, each)


def test_clipping_each_record_gives_hubers_estimate():
    huber = brentq(lambda rate: np.clip(rate - COUNTS, -2, 2).sum(), 1, 30)
    model = fitted(validation=COUNTS[:180], batcher=EVERYONE, gradient=clipped)
    assert model.history.validation_loss[-1] == pytest.approx(-poisson.logpmf(COUNTS[:180], huber).mean(), abs=2e-3)
    assert huber < 0.7 * COUNTS.mean()


@pytest.mark.slow
def test_an_estimator_gets_the_loss_of_each_nested_record_and_a_new_key_at_each_step():
    rng, calls = np.random.default_rng(0), []
    lists = [rng.poisson(3, length).tolist() for length in rng.integers(6, size=40)]

    def watch(objective, params, batch, key):
        jax.debug.callback(lambda *seen: calls.append(seen), objective.losses(params, batch), jax.random.bits(key))
        return jax.tree.map(jnp.zeros_like, params)

    rows = np.array([7, 3, 3, 20])
    trainer = nc.Trainer(Always(rows, 4), watch, optax.sgd(0.0))
    model = nc.fit({"x": lists}, validation={"x": lists[:1]}, trainer=trainer, max_epochs=2, seed=0)
    steps = [(losses, int(bits)) for losses, bits in calls if np.count_nonzero(losses) > 1]  # not those of validation
    assert len({bits for _, bits in steps}) == len(steps) == 20
    np.testing.assert_allclose(steps[0][0][:4], -model.log_prob({"x": lists})[rows], rtol=1e-4)
    assert not steps[0][0][4:].any()


@pytest.mark.slow
def test_the_defaults_are_the_parts_that_the_manual_names():
    data = loan.sample(1000)
    spelled_out = nc.Trainer(
        gradient=lambda objective, params, batch, key: jax.grad(objective)(params, batch),
        optimizer=optax.chain(optax.identity(), nc.eigenbasis_adam()),
    )
    default, own, adam = (
        nc.fit(data, seed=0, max_epochs=5, trainer=trainer).log_prob(data)
        for trainer in (None, spelled_out, nc.Trainer(optimizer=optax.adam(0.02, b2=0.99)))
    )
    assert abs(own - default).mean() < 0.1 * abs(adam - default).mean()


def test_eigenbasis_adam_starts_as_adam_in_any_loop():
    rng = np.random.default_rng(0)
    draws = [
        {"edge_weights": rng.normal(size=(2, 3, 4)).astype("f"), "b": rng.normal(size=3).astype("f")} for _ in "abc"
    ]
    results = []
    for optimizer in (nc.eigenbasis_adam(0.1), optax.adam(0.1, b2=0.99)):
        state = optimizer.init(draws[0])
        for gradient in draws:
            updates, state = optimizer.update(gradient, state)
        results.append(updates)
    jax.tree.map(lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-4), *results)


def noisy(objective, params, batch, key):
    return optax.tree.add_scale(mean_gradient(objective, params, batch, key), 0.1, optax.tree.random_like(key, params))


@pytest.mark.slow
def test_replaced_parts_resume_exactly_and_refuse_another_trainers_checkpoint(tmp_path, monkeypatch):
    def optimizer(rate):  # its state holds a random key and 16-bit floats
        return optax.chain(optax.add_noise(0.01, 0.5, key=1), optax.adam(rate, mu_dtype=jnp.bfloat16))

    def save_and_stop(checkpoint, arrays, notes):
        save(checkpoint, arrays, notes)
        if notes["step"] > 13:
            raise KeyboardInterrupt

    parts = {"batcher": PoissonBatcher(20), "gradient": noisy, "optimizer": optimizer(0.05)}
    limits, save = {"max_epochs": 5, "checkpoint": tmp_path / "state"}, loop.Checkpoint.save
    unbroken = fitted(limits=limits, **parts)
    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop.Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            fitted(limits=limits, **parts)
    for other in ({"optimizer": optimizer(0.06)}, {"gradient": mean_gradient}, {"batcher": None}):
        with pytest.raises(nc.NestcodecError, match="other data, settings"):
            fitted(limits=limits, **parts | other)
    assert fitted(limits=limits, **parts | {"optimizer": optimizer(0.05)}).history == unbroken.history


@dataclass(frozen=True)
class Nothing:
    batch_size = 10

    def epoch(self, sizes, rng):
        return []


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"optimizer": optax.adam}, "must be a GradientTransformation"),
        ({"gradient": "clip"}, "must be a function"),
        ({"gradient": lambda objective, params, batch, key: jax.value_and_grad(objective)(params, batch)}, "one tree"),
        ({"batcher": 32}, "positive `batch_size`"),
        ({"batcher": PoissonBatcher(0)}, "positive `batch_size`"),
        ({"batcher": Always(COUNTS > 3, 10)}, "flatnonzero"),
        ({"batcher": Always([-1], 10)}, "from 0 to 199"),
        ({"batcher": Always([200], 10)}, "from 0 to 199"),
        ({"batcher": Nothing()}, "no step"),
    ],
)
def test_a_wrong_part_is_refused(parts, message):
    with pytest.raises(nc.NestcodecError, match=message):
        fitted(**parts)


def test_an_optimiser_is_not_a_trainer():
    with pytest.raises(nc.NestcodecError, match=r"Trainer\(optimizer="):
        nc.fit({"x": COUNTS}, trainer=optax.sgd(0.1))
