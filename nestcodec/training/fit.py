"""`fit`: from any table to a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nestcodec.codecs import Codec
from nestcodec.codecs.fields import DecoderName
from nestcodec.errors import NestcodecError, warn
from nestcodec.files import as_dataset, as_table
from nestcodec.model import Model
from nestcodec.schemas.build import Others, Overrides, causal_structs, check_limits, draft, without
from nestcodec.schemas.infer import infer
from nestcodec.training.corpus import open_corpus
from nestcodec.training.loop import train


def fit(data, graph=None, others=None, seed=None, *, codec=None, codecs=None, drop=(), decoder=None, validation=None, max_epochs=None, max_seconds=None, progress=None):
    dataset = as_dataset(data)
    schema = without(dataset.schema, drop)
    codec = codec or draft(schema, graph, others, codecs, decoder)
    seed = seed or 0
    with open_corpus(dataset, schema, None if validation is None else as_table(validation), seed) as corpus:
        root = infer(codec, schema, corpus.sample, corpus.dictionaries)
        params, history = train(root, corpus, seed, max_epochs, max_seconds, progress)
    return Model(schema, root, params, history, [])
