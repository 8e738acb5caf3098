"""`fit`: from any table to a model."""

from collections.abc import Iterable, Sequence
from typing import Any

from nestcodec.codecs import Codec
from nestcodec.codecs.structs import DecoderName
from nestcodec.common.names import ROWS
from nestcodec.constraints.declared import Rules
from nestcodec.files.atomic import PathLike
from nestcodec.model import Model
from nestcodec.queries.results import sample_schema
from nestcodec.runtime.compiled import initial_params
from nestcodec.schemas.build import Others, Overrides
from nestcodec.training.loop import train
from nestcodec.training.preparation import prepared
from nestcodec.training.settings import Settings
from nestcodec.training.trainer import Trainer


def fit(
    data: Any,
    graph: Any = None,
    others: Others = None,
    seed: int | None = None,
    *,
    codec: Codec | None = None,
    codecs: Overrides = None,
    drop: Iterable[Any] | str = (),
    subject: str | None = None,
    order_by: str | Sequence[str] | None = None,
    public: Iterable[Any] | str = (),
    rules: Rules = None,
    decoder: DecoderName | None = None,
    trainer: Trainer | None = None,
    validation: Any = None,
    max_epochs: float | None = None,
    max_seconds: float | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit a model. Nothing has to be tuned.

    Args:
        data: an Arrow table or dataset, a pandas or polars frame, dictionaries, or a path.
        graph, others, codecs, decoder: as for `from_schema`.
        seed: makes the fit repeatable.
        codec: a tree from `from_schema`, or composed by hand, in place of those four.
        drop: paths of fields to leave out.
        subject: the column that says whose each row is, where a person or case has several. Their rows are then
            modelled together, and samples come back flat.
        order_by: the columns that put a subject's rows in order, such as a date. By default, the table's order.
        public: paths of fields whose values are no secret, and so are stored however rare they are.
        rules: expressions that every sample must keep, beside the rules that are found. A mapping adds those that are
            True, and vetoes the rules or fields that are False. False finds none.
        trainer: a `Trainer`, to replace the batcher, the gradient estimator or the optimiser.
        validation: records for early stopping, in place of a held-out part of the data.
        max_epochs, max_seconds: limits on training, to which the schedule is shortened.
        checkpoint: a file in which a long fit keeps its state. If it exists, the fit goes on from there to the
            result of an unbroken run; at the end it is removed.
        progress: whether to show a bar. By default, only on a terminal.
    """
    settings = Settings.of(seed, trainer, max_epochs, max_seconds, checkpoint, progress)
    with prepared(
        data,
        settings.seed,
        graph=graph,
        others=others,
        codec=codec,
        codecs=codecs,
        drop=drop,
        subject=subject,
        order_by=order_by,
        public=public,
        rules=rules,
        decoder=decoder,
        validation=validation,
    ) as (schema, root, corpus, findings, panel, _):
        params, history = train(root, corpus, initial_params(root.codec, settings.seed), settings)
    labels = {path[1:] if panel and path[0] == ROWS else path: own for path, own in root.released_labels().items()}
    return Model(sample_schema(schema, labels), root, params, history, findings, panel)
