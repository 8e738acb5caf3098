"""Laws that tie a codec's sampler, loss and encoder to one distribution."""

import chex
import jax
import numpy as np

from nestcodec.codecs.plan import Action
from nestcodec.nn.compiling import Effort, jit
from nestcodec.nn.types import Array, Tree
from nestcodec.runtime.batches import record_sizes
from nestcodec.testing.obedience import given_values_weigh_their_probability
from nestcodec.testing.outlines import LEAF
from nestcodec.testing.sites import as_numbers, rows_of
from nestcodec.testing.specimen import CLOSE, COMMON, ERRORS_ALLOWED, Specimen, require


def _require_follows(specimen: Specimen, x: Tree, c: Array, what: str) -> None:
    """If x follows P, then Q(x) / P(x) has a mean of at most one for every other distribution Q.

    It falls short where P is too sharp to reach all of Q. If x does not follow P, it passes one for a Q that is a
    small step away, in some direction or else in the opposite one.
    """
    own = specimen.losses(x, c=c)
    require(np.isfinite(own).all(), f"{what} have no finite loss")
    for _ in range(12):
        moved = specimen.jittered(specimen.params, 0.02)
        opposite = jax.tree.map(lambda start, end: start if start is end else 2 * start - end, specimen.params, moved)
        for params in (moved, opposite):
            ratios = np.exp(own - specimen.losses(x, params, c))
            error = ERRORS_ALLOWED * ratios.std() / len(ratios) ** 0.5 + 1e-4
            require(ratios.mean() - 1 <= error, f"{what} do not follow the distribution that `loss` scores")


def sampler_follows_loss(specimen: Specimen) -> None:
    _require_follows(specimen, specimen.draw.value, specimen.c, "its samples")


def _require_frequent(counts: np.ndarray, probabilities: np.ndarray, what: str) -> None:
    common = counts >= COMMON
    expected = counts.sum() * probabilities[common]
    agree = np.abs(counts[common] - expected) <= ERRORS_ALLOWED * np.sqrt(expected)
    require(agree.all(), f"the values of {what} are not as frequent as their probabilities")


def _require_normalised(numbers: np.ndarray, log_probs: np.ndarray, what: str) -> None:
    """Check draws of one number or class against their probabilities, or their densities."""
    values, first, counts = np.unique(numbers, return_index=True, return_counts=True)
    probabilities, lone = np.exp(log_probs[first].astype(np.float64)), counts == 1
    _require_frequent(counts, probabilities, what)
    if np.all(values == np.round(values)):
        # The values never drawn weigh about as much as those drawn once (Good and Turing's estimate).
        total = probabilities.sum() + lone.sum() / len(numbers)
        error = ERRORS_ALLOWED * (1 + lone.sum() + 2 * np.sum(counts == 2)) ** 0.5 / len(numbers)
        require(abs(total - 1) < 0.01 + error, f"the probabilities of {what} sum to {total:.3f}")
    elif lone.mean() > 0.9:
        densities = probabilities[lone]
        area = np.sum(np.diff(values[lone]) * np.minimum(densities[1:], densities[:-1]))
        total = area + counts[~lone].sum() / len(numbers)
        error = 0.03 + ERRORS_ALLOWED * np.std(np.repeat(lone, counts)) / len(numbers) ** 0.5
        require(abs(total - 1) < error, f"the density of {what} integrates to {total:.3f}")


def _require_normalised_sites(specimen: Specimen) -> None:
    """A probability is a product over sites, so it sums to one if each site's does, given what comes before it."""
    given_values_weigh_their_probability(specimen)
    sample = specimen.free.value
    sizes = record_sizes(sample).sum(axis=1)
    for number, site in specimen.targets:
        # Every row is set to one record, which is a short one so that they all fit. Only this site is drawn.
        record = rows_of(sample, np.full(specimen.rows, np.where(site.reached, sizes, np.inf).argmin()))
        drawn = specimen.obey(site.command(Action.FREE, site.value), whole=Action.SET, x=record)
        weighed = specimen.obey(site.command(Action.GIVEN, drawn.sites[number].value), whole=Action.SET, x=record)
        rows = min(drawn.rows, weighed.rows)
        _require_normalised(drawn.numbers[:rows, number], weighed.log_weight[:rows], site.name)


def probabilities_sum_to_one(specimen: Specimen) -> None:
    """Values that repeat must be as frequent as their probabilities say, and densities must integrate to the rest."""
    codec, x = specimen.codec, specimen.draw.value
    losses = specimen.losses(x)
    if specimen.outline is LEAF:
        _require_normalised(as_numbers(x), -losses, "the codec")
    elif specimen.outline:
        _require_normalised_sites(specimen)
    else:  # Nothing is known of its values, so they are told apart by their losses and embeddings.
        fingerprints = np.column_stack([losses, specimen.draw.embedding]).astype(np.float32)
        _, first, counts = np.unique(fingerprints, axis=0, return_index=True, return_counts=True)
        _require_frequent(counts, np.exp(-losses[first]), "the codec")
        for child in codec.children.values():
            probabilities_sum_to_one(Specimen(child, specimen.seed, specimen.rows))


def sampler_embeds_like_encoder(specimen: Specimen) -> None:
    embeddings = specimen.score(specimen.params, specimen.c, specimen.draw.value)[1]
    chex.assert_shape(embeddings, (specimen.rows, specimen.codec.embedding_size))
    chex.assert_trees_all_close(specimen.draw.embedding, embeddings, **CLOSE)


def counterfactuals_follow_the_new_distribution(specimen: Specimen) -> None:
    """Keeping the noise of samples under one c gives samples under another, and changes nothing if c is kept."""
    params, x, then, everyone = specimen.params, specimen.draw.value, specimen.c, specimen.everyone
    carry, now = jit(specimen.eager_carry, Effort.NONE), then + np.float32(0.7)
    require(not carry(params, x, then, then, ~everyone).report.changed.any(), "an undisturbed value changed")
    _require_follows(specimen, carry(params, x, then, now, everyone).value, now, "its counterfactuals")
