"""A causal question put to a model: its arms, which share their noise, and what is measured in each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec.codecs.plan import Action
from nestcodec.common.names import field_error
from nestcodec.errors import NestcodecError, warn
from nestcodec.queries.causality import needless
from nestcodec.queries.conditioning import IMPOSSIBLE, refusal
from nestcodec.queries.core import Core, Exogenous
from nestcodec.queries.effects.baseline import Baseline
from nestcodec.queries.effects.censoring import FEW_FOLLOWED, check_horizon, check_marks, removal, with_endings
from nestcodec.queries.effects.expectation import Expectation
from nestcodec.queries.effects.follow_up import Censoring, End, Endpoint, FollowUp, RestrictedMean, Risk
from nestcodec.queries.effects.mediation import carried_over, read_mediators
from nestcodec.queries.effects.outcomes import Outcome, refuse_codes
from nestcodec.queries.effects.product_limit import ProductLimit
from nestcodec.queries.effects.replicates import quietly
from nestcodec.queries.effects.subgroups import Subgroup
from nestcodec.queries.policies import check_category
from nestcodec.queries.sampler import Units
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.bindings.instructions import WEIGHTED, Instruction
from nestcodec.schemas.paths import Route, Steps, Target, names

_FEWEST_IN_SUBGROUP = 30  # simulated rows, counted by their weights


class Question(NamedTuple):
    """The arguments of `Model.effect`, as the user gave them."""

    outcome: Any
    do: Any
    versus: Any
    given: Any = None
    through: Any = None
    censoring: Any = None

    def check_conditions(self, root: Binding) -> None:
        """Refuse a field that stands for true or false but holds other codes, such as 1 and 2."""
        lost = self.censoring if isinstance(self.censoring, list) else [self.censoring]
        found = [("`given`", self.given), *(("`censoring`", one) for one in lost)]
        if isinstance(self.outcome, Risk | RestrictedMean):
            found += [("`event`", self.outcome.event), ("`competing`", self.outcome.competing)]
        for role, source in found:
            if isinstance(source, str | tuple):
                refuse_codes(source, root, role)


class Measured(NamedTuple):
    """One arm. Each array has a value for each row."""

    total: np.ndarray  # of the outcome's values in the row
    found: np.ndarray  # how many values that is
    possible: np.ndarray  # how many there could have been
    support: np.ndarray  # the typicality of the least typical value that was set, or NaN if that says nothing
    ended: np.ndarray  # whether it ended before the horizon without the event, and so could not have it
    unexplained: np.ndarray  # whether it did so with nothing to say why
    weight: np.ndarray  # its part in the subgroup
    follow_up: FollowUp | None = None


@dataclass(frozen=True, eq=False)
class Experiment:
    """A question that the graph allows.

    Attributes:
        routes: what the outcome reads.
        arms: the instructions of `do` and of `versus`, each after those that remove censoring.
        expectation: what measures the outcome in place of its drawn value.
    """

    core: Core
    outcome: Outcome | Endpoint
    routes: Sequence[Route]
    censoring: Censoring
    arms: Sequence[Sequence[Instruction]]
    subgroup: Subgroup | None
    mediators: Sequence[Target]
    product_limit: ProductLimit | None
    expectation: Expectation | None = None

    @staticmethod
    def of(core: Core, question: Question, records: int, trained: int) -> Experiment:
        """`records` is how many values a `PerRecord` must have, and `trained` how many records the model saw."""
        root, check = core.root, partial(check_category, core.root)
        censoring, product_limit = Censoring.read(question.censoring, core.type, check), None
        outcome: Outcome | Endpoint
        if isinstance(question.outcome, Risk | RestrictedMean):
            outcome = Endpoint.read(question.outcome, question.censoring, core.type, check)
            product_limit = None if outcome.level else ProductLimit.of(core, outcome)
        else:
            outcome = Outcome.read(question.outcome, core.type, check)
        outcome = with_endings(root, outcome, censoring)
        routes = outcome.routes(core.type)
        treatments = core.interventions(question.do, records), core.interventions(question.versus, records, "`versus`")
        treated = [one.steps for arm in treatments for one in arm]
        is_everyone = question.given is None or (isinstance(question.given, Mapping) and not question.given)
        subgroup = None if is_everyone else Subgroup.read(question.given, root, treated, check)
        mediators = [] if question.through is None else read_mediators(question.through, root, treatments, routes)
        if product_limit and (own := {one.path for one in mediators}.intersection(outcome.fields)):
            raise field_error(min(own), "it is part of the outcome. In `through`, name a field that comes before it.")
        question.check_conditions(root)
        arms: Sequence[Sequence[Instruction]] = treatments
        if censoring.is_declared:
            check_marks(root, outcome, censoring)
            check_horizon(core, outcome, censoring, trained)
            arms = [[*removal(core, outcome, censoring, arm), *arm] for arm in treatments]
        return Experiment(core, outcome, routes, censoring, arms, subgroup, mediators, product_limit)

    @property
    def treated(self) -> list[Steps]:
        return [one.steps for arm in self.arms for one in arm if one.action != Action.GO_ON]

    def settles(self, baseline: Baseline) -> bool:
        """Whether the expectation alone gives both arms, once the `baseline` is known."""
        return self.expectation is not None and all(self.expectation.settles(arm, baseline) for arm in self.arms)

    def run_once(self, noise: Exogenous) -> list[Measured]:
        """Give what `run` does, but for the overlap of `versus`, from the records of `do`. It needs `settles`."""
        assert self.expectation is not None
        kept: list[pa.Array] = []
        do = self.measure(noise, self.arms[0], kept=kept)
        total = do.found * self.expectation.under(self.arms[1], pa.concat_arrays(kept))
        return [do, do._replace(total=total, support=np.full(len(total), np.nan))]

    def run(self, noise: Exogenous) -> list[Measured]:
        """Give `do` and `versus`; and with mediators, `do` again with the mediators as they are under `versus`."""
        do, versus = self.arms
        # Weights serve a rare or exact condition, which few rows would meet, unless other draws add to them.
        can_weigh = noise.factual is None and not any(one.action in WEIGHTED for one in do)
        conditions = self.subgroup.conditions if self.subgroup and can_weigh else ()
        kept: list[pa.Array] | None = [] if self.mediators else None
        arms = [self.measure(noise, [*do, *conditions], bool(conditions))]
        arms.append(self.measure(noise, [*versus, *conditions], bool(conditions), kept))
        if kept is not None:
            crossed = carried_over(self.mediators, self.core.root, pa.concat_arrays(kept))
            with quietly():
                by_row = [_for_each_draw(one, noise.draws) for one in do]
                arms.append(self.measure(_numbered_by_row(noise), [*by_row, *conditions, *crossed]))
        weight = arms[0].weight
        fewest = _FEWEST_IN_SUBGROUP if noise.factual is None else 0
        if self.subgroup and weight.sum() ** 2 <= fewest * np.sum(weight**2):
            raise NestcodecError(
                "None of the `records` meets `given`. Widen it."
                if noise.factual is not None
                else "Too few simulated records meet `given`. Widen it, or give a single value as {FIELD: VALUE}."
            )
        return [arm._replace(weight=weight) for arm in arms]

    def measure(
        self,
        noise: Exogenous,
        instructions: Sequence[Instruction],
        is_weighted: bool = False,
        kept: list[pa.Array] | None = None,
    ) -> Measured:
        """Simulate one arm. Its records are added to `kept`."""
        outcome, columns, follow_ups, lost, typicality = self.outcome, [], [], [], 0.0
        wanted = [
            *self.routes,
            *(self.subgroup.routes if self.subgroup else ()),
            *(one.steps for one in self.mediators),
        ]
        skipped = needless(
            self.core.root, [one for one in instructions if one.action != Action.REDRAW], *map(names, wanted)
        )
        for records, report in self.core.run(noise, instructions, checks_overlap=True, skipped=skipped):
            if is_weighted:
                weight = np.nan_to_num(np.exp(report.log_weight.astype(np.float64)))
                typicality = max(typicality, float(np.max(report.given_typicality)))
            else:
                weight = self.subgroup.contains(records) if self.subgroup else np.ones(len(records))
            if isinstance(outcome, Endpoint):
                follow_ups.append(outcome.follow_up(records))
                lost += [records.filter(self.product_limit.is_lost(follow_ups[-1]))] if self.product_limit else []
                columns.append(np.vstack([report.set_typicality, weight]))
            else:
                values = (self.expectation or outcome).measure(records)
                columns.append(np.vstack([report.set_typicality, weight, values, outcome.ended(records)]))
            if kept is not None:
                kept.append(records)
        if is_weighted and typicality <= IMPOSSIBLE:
            raise refusal(instructions, 0, possible=False)
        support, weight, *measured = np.concatenate(columns, axis=1)
        if isinstance(outcome, Outcome):
            total, found, possible, ended = measured
            return Measured(total, found, possible, support, ended, ended * (not self.censoring.is_declared), weight)
        follow_up = FollowUp.joined(follow_ups)
        if self.product_limit is not None:
            follow_up = self.product_limit.completed(follow_up, pa.concat_arrays(lost), noise.seed)
        return self._of_follow_up(outcome, follow_up, support, weight)

    def _of_follow_up(
        self, endpoint: Endpoint, follow_up: FollowUp, support: np.ndarray, weight: np.ndarray
    ) -> Measured:
        value, is_early = endpoint.value(follow_up), follow_up.time < endpoint.horizon
        if (share := np.mean(is_early & (follow_up.end == End.CENSORED))) > FEW_FOLLOWED:
            warn(
                f"{share:.0%} of records have next to no chance of being followed to the horizon, and count as never "
                "having the event. Choose an earlier horizon."
            )
        ended = is_early & (follow_up.end == End.COMPETING)
        unexplained = ended & ~follow_up.is_marked & (not self.censoring.is_declared)
        if self.censoring.lists:  # the items that such a list was made to have after its end are of no account
            support = np.where(is_early, np.nan, support)
        found = np.isfinite(value).astype(float)
        return Measured(
            np.nan_to_num(value), found, np.ones(len(value)), support, ended, unexplained, weight, follow_up
        )


def _for_each_draw(instruction: Instruction, draws: int) -> Instruction:
    if not instruction.per_record:
        return instruction
    return instruction._replace(options=instruction.options.take(np.arange(len(instruction.options) * draws) // draws))


def _numbered_by_row(noise: Exogenous) -> Exogenous:
    """Let each draw of a record take values of its own from a `PerRecord`."""

    def units() -> Iterator[Units]:
        return (one._replace(records=one.numbers) for one in noise.units())

    return replace(noise, units=units)
