"""A fitted model and its queries."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pyarrow as pa

from nestcodec.codecs import Codec
from nestcodec.codecs.protocol import Params
from nestcodec.common.arguments import fresh_seed, whole_number
from nestcodec.common.history import History
from nestcodec.errors import NestcodecError
from nestcodec.evaluation.graph_check import Finding
from nestcodec.files.atomic import PathLike
from nestcodec.queries.answers import Answers
from nestcodec.queries.causality import user_graph
from nestcodec.queries.core import Core
from nestcodec.queries.effects import Effect, EffectAnswers, Question
from nestcodec.queries.effects.follow_up import Risk
from nestcodec.runtime.compiled import CompiledCodec
from nestcodec.schemas.bindings import Binding
from nestcodec.storage import Contents, read_model, write_model
from nestcodec.subjects.answers import PanelAnswers
from nestcodec.subjects.panel import Panel

Do = Mapping[Any, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` and `load` give. The same seed gives the same result; no seed gives fresh draws.

    A field is named by its dotted path, which passes through lists: `visits.treated` is that field in every item, and
    `visits[2].treated` in the third. `records` may be anything that `fit` takes.

    Attributes:
        schema: the Arrow schema that it was fitted on, which every sample has.
        binding: the host's side of the fitted tree, which converts to and from Arrow.
        panel: if it was fitted with `subject=`, how rows make records. Paths then use the table's flat names;
            `rows[2].dose` is a column in a subject's third row, and `length(rows)` counts them.
        history: how training went.
        findings: dependencies in the training data that the graph cannot produce, strongest first.
    """

    schema: pa.Schema
    binding: Binding
    params: Params
    history: History
    findings: Sequence[Finding]
    panel: Panel | None = None

    @property
    def codec(self) -> Codec:
        """The fitted tree. Printing it shows what was inferred."""
        return self.binding.codec

    @property
    def graph(self) -> nx.DiGraph | None:
        """The causal graph, over dotted paths."""
        return user_graph(self.binding)

    @property
    def record_schema(self) -> pa.Schema:
        """The schema of what the tree models: with a `panel`, of one subject."""
        return self.schema if self.panel is None else self.panel.nested_schema(self.schema)

    @cached_property
    def core(self) -> Core:
        """What the queries are made of: `prior`, `abduct`, `generate` and `conditionals`."""
        return Core(self.record_schema, self.binding, CompiledCodec(self.codec, self.params))

    @cached_property
    def _answers(self) -> Answers | PanelAnswers:
        answers = Answers(self.core)
        return answers if self.panel is None else PanelAnswers(self.schema, self.panel, answers, self.history.records)

    def sample(
        self,
        n: int | None = None,
        do: Do | None = None,
        given: Any = None,
        seed: int | None = None,
        *,
        subjects: int | None = None,
    ) -> pa.Table:
        """Draw `n` synthetic records.

        Args:
            do: interventions: for each path a value, None, a `Shift` or a `PerRecord`. It needs a graph.
            given: conditions, which move their causes too: for each path a value, None, a set, a `Range` or a
                `PerRecord`; or a table with a row for each record. With `do`, they hold after the intervention.
            subjects: for a model fitted with `subject=`, how many whole subjects to draw, in place of `n` rows.
        """
        return self.sample_batches(n, do, given, seed, subjects=subjects).read_all()

    def sample_batches(
        self,
        n: int | None = None,
        do: Do | None = None,
        given: Any = None,
        seed: int | None = None,
        shard: tuple[int, int] = (0, 1),
        *,
        subjects: int | None = None,
    ) -> pa.RecordBatchReader:
        """Stream `sample`. With `shard=(i, k)` and a seed, give the i-th of k parts, which share no draw and no key."""
        if subjects is None:
            return self._answers.sample(whole_number(n, "n"), do, given, seed, shard)
        if n is not None or not isinstance(self._answers, PanelAnswers):
            raise NestcodecError("`subjects` takes the place of `n`, for a model fitted with subject= (--subject).")
        return self._answers.sample_subjects(whole_number(subjects, "subjects"), do, given, seed, shard)

    def counterfactual(self, records: Any, do: Do, seed: int | None = None, draws: int = 1) -> pa.Table:
        """Give the same records, had `do` held: `draws` posterior draws of each, one after another.

        Each record keeps its noise, and whatever does not descend from the intervention comes back bit for bit. So
        the result is real data, not safe to share.
        """
        return self.counterfactual_batches(records, do, seed, draws).read_all()

    def counterfactual_batches(
        self, records: Any, do: Do, seed: int | None = None, draws: int = 1
    ) -> pa.RecordBatchReader:
        """Stream `counterfactual`."""
        return self._answers.counterfactual(records, do, fresh_seed(seed), whole_number(draws, "draws", least=1))

    def effect(
        self,
        outcome: Any,
        do: Do,
        versus: Do | None,
        records: Any = None,
        seed: int | None = None,
        n: int | None = None,
        *,
        given: Any = None,
        through: Any = None,
        censoring: Any = None,
    ) -> Effect:
        """Give the mean outcome under `do` minus that under `versus`.

        Args:
            outcome: a number's or boolean's path, which in a list averages over all items; an expression such as
                "score > 0", "length(visits)" or "any(visits[:4].event)"; {path: category} for a category's
                probability; or a `Risk` or `RestrictedMean`.
            versus: the other intervention, or None for none.
            records: average over the counterfactuals of these records, such as the treated, not over the population.
            n: how many records to simulate in each arm. By default about 100,000, or fewer if they are large, and
                then more until the Monte Carlo error is negligible beside the data's own.
            given: a subgroup that the treatment does not affect: conditions as in `sample`, or an expression.
            through: a mediator's path, or a list of them, for the natural indirect effect.
            censoring: what to remove: an expression that is true where follow-up is lost, the name of a list that
                simply stops there, or a list of those.
        """
        question = Question(outcome, do, versus, given, through, censoring)
        return self._effects.effect(*self._as_records(question, records), fresh_seed(seed), n)

    def effect_by_record(
        self,
        outcome: Any,
        do: Do,
        versus: Do | None,
        records: Any,
        seed: int | None = None,
        *,
        censoring: Any = None,
        draws: int | None = None,
    ) -> np.ndarray:
        """Give each record's expected effect, given those of its fields that the treatment does not affect.

        All else is drawn afresh, so this is no counterfactual, and `records` may lack the treatment and whatever
        follows from it. With a `panel` there is a value for each subject, in the order in which they first appear.

        Args:
            draws: of each record, where the mean is not exact. By default, enough for a small Monte Carlo error.
        """
        question = Question(outcome, do, versus, censoring=censoring)
        return self._effects.effect_by_record(*self._as_records(question, records, True), fresh_seed(seed), draws)

    def survival(
        self,
        event: Any,
        do: Do | None,
        versus: Do | None,
        by: Any,
        time: Any = None,
        *,
        censoring: Any = None,
        competing: Any = None,
        given: Any = None,
        records: Any = None,
        seed: int | None = None,
        n: int | None = None,
    ) -> pa.Table:
        """Give each arm's risk, survival and restricted mean, in a row for each of some times up to `by`.

        `by` may instead list the times. The other arguments are those of `Risk` and of `effect`.
        """
        question = Question(Risk(event, by, time, competing), do, versus, given, censoring=censoring)
        return self._effects.survival(*self._as_records(question, records), fresh_seed(seed), n)

    @property
    def _effects(self) -> EffectAnswers:
        return EffectAnswers(self.core, self.history.records)

    def _as_records(self, question: Question, records: Any, partial: bool = False) -> tuple[Question, Any]:
        if isinstance(self._answers, PanelAnswers):
            return self._answers.as_subjects(question, records, partial)
        return question, records

    def impute(self, records: Any, fields: Iterable[Any] | str, seed: int | None = None) -> pa.Table:
        """Fill the nulls of `fields` with draws given all other fields, as if values were missing at random.

        The result is real data, not safe to share.
        """
        return self.impute_batches(records, fields, seed).read_all()

    def impute_batches(
        self, records: Any, fields: Iterable[Any] | str, seed: int | None = None
    ) -> pa.RecordBatchReader:
        """Stream `impute`."""
        return self._answers.impute(records, [fields] if isinstance(fields, str) else list(fields), fresh_seed(seed))

    def log_prob(self, records: Any, by_field: bool = False) -> Any:
        """Give each record's log-probability as a NumPy array, or with `by_field` a table of its terms.

        Discrete values count by their mass, and continuous ones by their density in the data's units. With a
        `panel` each subject is scored, in the order in which they first appear, and the table starts with their keys.
        """
        table = self.log_prob_batches(records, by_field).read_all()
        return table if by_field else table.columns[-1].to_numpy()

    def log_prob_batches(self, records: Any, by_field: bool = False) -> pa.RecordBatchReader:
        """Stream `log_prob`, as one column named `log_prob` or one for each field."""
        return self._answers.log_prob(records, by_field)

    def save(self, path: PathLike) -> None:
        """Write one file, which replaces any earlier one only when it is complete."""
        write_model(Contents(self.schema, self.binding, self.params, self.history, self.findings, self.panel), path)

    def describe(self, findings: int = 5) -> str:
        """Give the training summary, the tree, and the strongest of the graph check's findings."""
        history = self.history
        unit = "records" if self.panel is None else f"subjects in {self.panel.rows:,} rows"
        summary = f"Model of {history.records:,} {unit}, trained for {history.epochs:.3g} epochs ({history.stopped_by})"
        return "\n".join([summary, repr(self.codec), *(f"Graph check: {found}" for found in self.findings[:findings])])

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def load(path: PathLike, codecs: Iterable[type] = ()) -> Model:
    """Open a saved model. `codecs` supplies the class of each codec of your own that it uses."""
    return Model(*read_model(path, codecs))
