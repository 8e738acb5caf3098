"""The end of a fit with a graph, which removes the bias that training leaves in the effects along its edges.

It changes only the weights of the fields that the graph places, and none of their embeddings.
"""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from nestcodec.codecs.protocol import Params
from nestcodec.schemas.bindings import Binding
from nestcodec.training.corpus import Corpus
from nestcodec.training.targeting.instruments import Instruments, instruments, of_position
from nestcodec.training.targeting.mechanisms import Adjustment, find_mechanisms
from nestcodec.training.targeting.node import Examples, score
from nestcodec.training.targeting.rows import Rows, matching, struct_rows
from nestcodec.training.targeting.selection import has_many_inputs, select_inputs
from nestcodec.training.targeting.spare import idle
from nestcodec.training.targeting.tilt import tilt_towards


def with_spare_units(root: Binding, params: Params) -> Params:
    """Give the parameters from which to train, if `targeted` is to follow."""
    params = jax.tree.map(np.array, params)
    for mechanism in find_mechanisms(root.codec, params["codec"]):
        idle(mechanism.network.first, mechanism.network.layers, mechanism.params, mechanism.spare)
    return params


def compile_ahead(root: Binding, params: Params, records: pa.Array) -> None:
    """Compile most of what `targeted` runs. It takes as long as a small fit, so it is worth doing beside one."""
    mechanisms = find_mechanisms(root.codec, params["codec"])
    by_struct = struct_rows(root, params, records) if mechanisms else {}
    for mechanism in mechanisms:
        if len((rows := by_struct[mechanism.path[:-1]]).places):
            score(mechanism, Examples.of(mechanism, rows).through(mechanism))


class _Sample(NamedTuple):
    """The rows of a mechanism's struct, and which of them it may learn from and were held out."""

    rows: Rows
    learns: np.ndarray
    is_held_out: np.ndarray


def targeted(root: Binding, params: Params, corpus: Corpus, seed: int) -> Params:
    # A user's optimiser may have moved weights that had no gradient.
    params, rng = with_spare_units(root, params), np.random.default_rng(seed)
    if not (mechanisms := find_mechanisms(root.codec, params["codec"])):
        return params
    training, validation = corpus.uniform_sample()
    order = rng.permutation(len(training) + len(validation))
    by_struct = struct_rows(root, params, pa.concat_arrays([training, validation]).take(order))
    samples = {}
    for mechanism in mechanisms:
        rows = by_struct[mechanism.path[:-1]]
        is_held_out = order[rows.places[:, 0]] >= len(training)
        if (learns := ~is_held_out | corpus.owns_validation).any():
            samples[mechanism] = _Sample(rows, learns, is_held_out)
    found = cache(lambda adjustment: _instruments(adjustment, samples[adjustment.cause]))

    for mechanism, (rows, learns, is_held_out) in samples.items():
        if not mechanism.causes or not all(cause.mechanism in samples for cause in mechanism.causes):
            continue
        parts = [
            found(mechanism.adjustment(cause)).at(
                matching(rows.places, samples[cause.mechanism].rows.places, cause.lag)
            )
            for cause in mechanism.causes
        ]
        named, examples = Instruments.joined(parts), Examples.of(mechanism, rows)
        if is_held_out.any() and has_many_inputs(examples):
            select_inputs(mechanism, examples.at(learns), named.terms[learns], examples.at(is_held_out), rng)
        if mechanism.lists:
            named = Instruments.joined([named, of_position(rows.places[:, -1])])
        present = np.flatnonzero(learns & examples.present)
        tilt_towards(mechanism, examples.at(present), named.at(present))
    return params


def _instruments(adjustment: Adjustment, sample: _Sample) -> Instruments:
    cause, examples = adjustment.cause, Examples.of(adjustment.cause, sample.rows)
    moments, present = score(cause, examples.through(cause)).moments, examples.present & sample.learns
    if not adjustment.by_mechanism and present.any():
        probs, mean = (
            np.broadcast_to(own[present].mean(axis=0), own.shape) for own in (moments.is_class, moments.value)
        )
        moments = moments._replace(probs=probs, mean=mean)
    covariates = {name: sample.rows.values[name] for name in adjustment.covariates}
    records = sample.rows.places[:, 0] if has_many_inputs(examples) else None
    return instruments(cause.terms, moments, present, covariates, records)
