"""The networks inside the codecs, against exact zeros and second implementations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import nestcodec as nc
from nestcodec.codecs.protocol import total_loss
from nestcodec.codecs.values import Number
from nestcodec.nn.compiling import jit
from nestcodec.nn.noise import Noise
from nestcodec.nn.recurrence import accumulate
from nestcodec.runtime.compiled import is_fixed
from nestcodec.testing import Specimen

CHAIN = [("a", "b"), ("b", "c"), ("c", "d"), ("e", "d")]


@pytest.mark.parametrize("decoder", ["edges", "attention", "pooled"])
def test_a_node_ignores_all_but_its_parents(decoder):
    names = list("dcbae")
    codec = nc.CausalStructCodec({name: nc.NumericalCodec() for name in names}, CHAIN, decoder=decoder, layers=3)
    specimen = Specimen(codec, seed=0, rows=1)
    [group] = codec.execution.groups

    def losses(values):
        x = codec.execution.grouping.split([Number(values[None], jnp.zeros((1, 5)))])
        d, _ = specimen.distribution(specimen.params, specimen.c, x)
        return codec.loss(specimen.params, x, d).stacks()[0].nats[0]

    jacobian = np.asarray(jit(jax.jacrev(losses))(jnp.linspace(-1, 1, 5)))
    found = {(group.names[column], group.names[row]) for row, column in np.argwhere(jacobian != 0) if row != column}
    assert found == set(CHAIN)


def test_every_parameter_gets_a_gradient():
    item = nc.StructCodec({"x": nc.OptionalCodec(nc.CategoricalCodec()), "y": nc.NumericalCodec()})
    specimen = Specimen(nc.ListCodec(item), seed=0, rows=64)
    x = specimen.draw.value
    gradient = jit(jax.grad(lambda p: specimen.eager_score(p, specimen.c, x)[0].sum(), allow_int=True))
    idle = [
        jax.tree_util.keystr(path)
        for path, leaf in jax.tree.leaves_with_path(gradient(specimen.params))
        if not is_fixed(path) and not np.any(leaf)
    ]
    # An unfitted number has no atoms, and its three warps are one and the same.
    assert [name for name in idle if not name.endswith(("['weights0']", "['line0']", "['blend']"))] == []
    assert all("['groups'][1]" in name for name in idle)


def test_the_history_and_its_gradient_match_a_plain_loop():
    rng = np.random.default_rng(0)
    keep, added = rng.random((2, 37, 3), np.float32)
    keep[[0, 5, 6, 30]] = 0

    def looped(keep, added):
        return jax.lax.scan(lambda state, pair: (pair[0] * state + pair[1],) * 2, jnp.zeros(3), (keep, added))[1]

    def fast(keep, added):
        return accumulate(keep, added, jnp.int32(24))

    first, second = (
        jax.value_and_grad(lambda *x, f=f: jnp.sin(f(*x)).sum(), (0, 1))(keep, added) for f in (fast, looped)
    )
    for mine, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-5)


def test_noise_is_uniform_and_independent_across_records_labels_and_seeds():
    noises = [Noise.for_records(seed, np.arange(100_000)) for seed in (0, 1)]
    draws = np.stack(
        [keys.uniform() for noise in noises for keys in (noise, *map(noise.fold, range(3)), noise.fold(0).fold(0))]
    )
    draws = np.vstack([draws, np.roll(draws[:2], 1, axis=1)])
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-3
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.015


def test_a_list_is_stopped_at_its_cap_in_the_sampler_and_the_loss():
    codec = nc.ListCodec(nc.CategoricalCodec(), cap=3, survival=np.ones(8))
    specimen = Specimen(codec, seed=0, rows=32)
    assert (specimen.draw.value.lengths == 3).all()
    assert specimen.draw.report.capped.all()
    x = specimen.draw.value
    length, _ = jit(lambda p: codec.loss(p, x, specimen.distribution(p, specimen.c, x)[0]))(specimen.params)
    assert total_loss(length).max() < 1e-3
