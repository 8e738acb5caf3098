"""Laws of `do` and `given`: what a sampler makes of instructions. Axes: B rows, S sites."""

from collections.abc import Iterator

import jax
import numpy as np

from nestcodec.codecs.plan import Action
from nestcodec.codecs.values import Number, is_scalar
from nestcodec.nn.types import Tree
from nestcodec.testing.sites import Command, Site, as_numbers, rows_of
from nestcodec.testing.specimen import COMMON, ERRORS_ALLOWED, Outcome, Specimen, require, require_same_rows

_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)


def _whole_values(specimen: Specimen, action: Action) -> tuple[np.ndarray, np.ndarray]:
    """Ask for the sample's values in some rows, under noise that would draw others. Give the rows and log-weights."""
    instructed = np.arange(specimen.rows) % 4 > 0
    free = specimen.obey(noise=specimen.other_noise)
    outcome = specimen.obey(whole=np.where(instructed, action, Action.FREE), noise=specimen.other_noise)
    drawn = instructed[: min(free.rows, outcome.rows)]
    chosen, spared = np.flatnonzero(drawn), np.flatnonzero(~drawn)
    for ours, sampled, others in (
        (outcome.numbers, specimen.free.numbers, free.numbers),
        (outcome.embedding, specimen.draw.embedding, free.embedding),
    ):
        require_same_rows(ours[chosen], sampled[chosen], "a whole value that is asked for does not come back")
        require_same_rows(ours[spared], others[spared], "an instruction changes rows that it leaves free")
    require(not outcome.log_weight[spared].any(), "rows that are left free get a weight")
    return chosen, outcome.log_weight[chosen]


def given_values_weigh_their_probability(specimen: Specimen) -> None:
    """A whole value that is given comes back, with minus its loss as its log-weight."""
    if specimen.outline:
        rows, log_weights = _whole_values(specimen, Action.GIVEN)
        losses = specimen.losses(specimen.draw.value)[rows]
        require_same_rows(
            log_weights[:, None], -losses[:, None], "the log-weight of a given value is not minus its loss"
        )


def _require_intervention(specimen: Specimen, site: Site, outcome: Outcome, what: str) -> None:
    require(not outcome.log_weight.any(), f"{what} weights the rows")
    spared = [other.path != site.path and not other.descends_from(site) for other in outcome.sites]
    fault = f"{what} changes draws that do not descend from it"
    require_same_rows(outcome.numbers[:, spared], specimen.free.numbers[:, spared], fault)
    embedding = np.asarray(specimen.score(specimen.params, specimen.c, outcome.value)[1])
    require_same_rows(outcome.embedding, embedding, f"{what} gives the embedding of another value")


def set_values_move_only_their_descendants(specimen: Specimen) -> None:
    """A value that is set comes back with no weight. What follows is drawn as it is after a value that is given."""
    if specimen.outline:
        _, log_weights = _whole_values(specimen, Action.SET)
        require(not log_weights.any(), "setting a whole value weights the rows")
    for number, site in specimen.targets:
        values = rows_of(site.value, specimen.rng.choice(np.flatnonzero(site.reached), specimen.rows))
        outcome, what = specimen.obey(site.command(Action.SET, values)), f"setting {site.name}"
        wanted = np.where(site.reached, as_numbers(values), np.nan)[: outcome.rows]
        require(np.array_equal(outcome.numbers[:, number], wanted, equal_nan=True), f"{what} gives another value")
        _require_intervention(specimen, site, outcome, what)
        given = specimen.obey(site.command(Action.GIVEN, values))
        require_same_rows(outcome.numbers, given.numbers, f"{what} and giving it differ in what follows")


def shifts_add_to_the_draw(specimen: Specimen) -> None:
    for number, site in specimen.targets:
        if site.is_quantity:
            amounts = specimen.rng.integers(1, 4, specimen.rows)
            options = Number.split(amounts) if is_scalar(site.value) else amounts.astype(site.value.dtype)
            outcome, what = specimen.obey(site.command(Action.SHIFT, options)), f"shifting {site.name}"
            wanted = (site.numbers + amounts)[: outcome.rows]
            added = np.allclose(outcome.numbers[:, number], wanted, rtol=1e-6, atol=1e-3, equal_nan=True)
            require(added, f"{what} does not add the amount to the draw")
            _require_intervention(specimen, site, outcome, what)


def _conditions(site: Site) -> Iterator[Command]:
    """Give the site its commonest value, its two commonest, and a range that holds the middle of its draws."""

    def everywhere(row: int) -> Tree:
        return rows_of(site.value, np.full(len(site.reached), row))

    rows = np.flatnonzero(site.reached)
    _, first, counts = np.unique(site.numbers[rows], return_index=True, return_counts=True)
    common = [everywhere(rows[first[place]]) for place in np.argsort(-counts)[:2] if counts[place] >= COMMON]
    if common:
        yield site.command(Action.GIVEN, common[0])
    if len(common) == 2 and jax.tree.leaves(site.value)[0].dtype != bool:  # a gate takes one answer
        yield site.command(Action.GIVEN, *common)
    if site.is_quantity:
        ranked = rows[np.argsort(site.numbers[rows])]
        yield site.command(Action.BETWEEN, everywhere(ranked[len(rows) // 5]), everywhere(ranked[len(rows) * 3 // 4]))


def _meets(numbers: np.ndarray, condition: Command) -> np.ndarray:
    first, second = as_numbers(condition.options)[0]
    if condition.action == Action.BETWEEN:
        slack = 1e-6 * (second - first)
        return (first - slack <= numbers) & (numbers <= second + slack)
    return (numbers == first) | (numbers == second)


def _features(numbers: np.ndarray, sites: list[Site]) -> np.ndarray:
    """Give [B, K]: whether a row has each site, and whether it lies below or above some of the sample's quantiles."""
    quantiles = [np.nanquantile(site.numbers if site.reached.any() else 0.0, _LEVELS, method="lower") for site in sites]
    sides = [side(numbers, edges) for edges in np.transpose(quantiles) for side in (np.less, np.greater)]
    return np.hstack([~np.isnan(numbers), *sides])


def conditions_match_filtered_draws(specimen: Specimen) -> None:
    """Draws that are weighted for a condition on one site have the sums that the free draws which meet it have."""
    for number, site in specimen.targets:
        free = specimen.free
        features = _features(free.numbers, free.sites)
        for condition in _conditions(site):
            outcome = specimen.obey(*site.way, condition, noise=specimen.other_noise)
            weights, what = np.exp(outcome.log_weight), f"under {condition.action.name} at {site.name}, weighted draws"
            if not site.assured:
                weights *= outcome.sites[number].reached[: outcome.rows]
            require(_meets(outcome.numbers[weights > 0, number], condition).all(), f"{what} break the condition")
            weighted = weights[:, None] * _features(outcome.numbers, free.sites)
            filtered = (_meets(site.numbers, condition)[:, None] & features).mean(axis=0)
            # Of the two estimates of a share, the one nearer a half gives the error, so rare events raise no alarm.
            shares = np.clip([filtered, weighted.mean(axis=0)], 1 / free.rows, 1 - 1 / free.rows)
            variance = (shares * (1 - shares)).max(axis=0) / free.rows + weighted.var(axis=0) / outcome.rows
            agree = np.abs(weighted.mean(axis=0) - filtered) <= ERRORS_ALLOWED * np.sqrt(variance)
            require(agree.all(), f"{what} differ from the free draws that meet the condition")
