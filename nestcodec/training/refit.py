"""`refit`: the tree of a fitted model, trained on other records."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from nestcodec.codecs.protocol import Params
from nestcodec.common.arrays import refuse_missing_columns
from nestcodec.common.names import ROWS, field_error
from nestcodec.errors import NestcodecError
from nestcodec.files.atomic import PathLike
from nestcodec.model import Model
from nestcodec.queries.records import records_like
from nestcodec.runtime.compiled import initial_params
from nestcodec.schemas.bindings.tuples import OTHER_LENGTH
from nestcodec.training.corpus import open_corpus, validation_table
from nestcodec.training.layout import ParameterLayout
from nestcodec.training.loop import train
from nestcodec.training.settings import Settings
from nestcodec.training.trainer import Trainer


def refit(
    model: Model,
    data: Any,
    seed: int | None = None,
    *,
    warm_start: bool = False,
    trainer: Trainer | None = None,
    validation: Any = None,
    max_epochs: float | None = None,
    max_seconds: float | None = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Model:
    """Train a model's tree on other records, such as a fold or a resample, and give a new model.

    Nothing is inferred again: the categories, scales, bounds and graph findings stay those of `model`, and a category
    that it lacks counts as rare. Only the weights and the summary of training are new.

    Args:
        data: anything that `fit` takes, with the model's columns. For a model fitted with `subject=`, flat rows, or
            whole subjects from `model.panel.nest(rows)`, among which one may come twice.
        warm_start: whether to start from the model's weights, which then still reflect its own data. So leave it off
            for folds and resamples.
        validation: records for early stopping. Give some if `data` repeats records, or copies will be held out.
        seed, trainer, max_epochs, max_seconds, checkpoint, progress: as for `fit`.
    """
    if not isinstance(model, Model):
        raise NestcodecError(f"`model` must come from fit or load, not be a {type(model).__name__}. Give it first.")
    settings = Settings.of(seed, trainer, max_epochs, max_seconds, checkpoint, progress)
    schema, dataset = model.record_schema, _records(model, data)
    held_out = validation_table(None if validation is None else _records(model, validation))
    with open_corpus(dataset, schema, held_out, settings.seed) as corpus:
        _refuse_unseen(model, corpus.sample)
        start = model.params if warm_start else _with_fresh_weights(model, settings.seed)
        params, history = train(model.binding, corpus, start, settings)
    panel = model.panel
    if panel is not None:  # samples are sized by the rows that a subject has
        panel = replace(panel, rows=pc.sum(pc.list_value_length(dataset.to_table()[ROWS])).as_py())
    return replace(model, params=params, history=history, panel=panel)


def _records(model: Model, data: Any) -> ds.Dataset:
    """Give the data as the records that the tree models."""
    if model.panel is not None and isinstance(data, pa.Table) and ROWS in data.column_names:
        refuse_missing_columns(model.record_schema.names, data.column_names)
        return ds.dataset(data)
    dataset = records_like(data, model.schema)
    refuse_missing_columns(model.schema.names, dataset.schema.names)
    if model.panel is None:
        return dataset
    return ds.dataset(model.panel.nest(dataset.to_table().select(model.schema.names)))


def _refuse_unseen(model: Model, records: pa.Array) -> None:
    """The tree has no way to hold these values, so training would learn a placeholder instead."""
    for found in model.binding.unseen(records):
        if len(found.rows) and found.what != OTHER_LENGTH:  # that is cut or padded, as in a fit
            raise field_error(
                found.path,
                f"it holds {found.what}, which the model's own data never did. Leave those records out, or use fit.",
            )


def _with_fresh_weights(model: Model, seed: int) -> Params:
    layout = ParameterLayout.of(model.params)
    weights = layout.weights(initial_params(model.codec, seed))
    return layout.merge(layout.unflatten(weights), layout.fixed_tables(model.params))
