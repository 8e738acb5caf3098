"""Write the page."""

import os
from importlib.util import find_spec
from typing import Any

from nestcodec.errors import NestcodecError
from nestcodec.evaluation import Evaluation
from nestcodec.evaluation.comparison import Public, compare
from nestcodec.files import refuse_overwriting_inputs, replacing
from nestcodec.files.atomic import PathLike
lazy from nestcodec.intervals import Interval
lazy from nestcodec.model import Model
lazy from nestcodec.report import data_sections, effect_sections, markup, model_sections, plots


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise NestcodecError('A report needs matplotlib, from the extra "report". In a clone: pip install ".[report]"')


def write_report(
    real: Any,
    synthetic: Any,
    path: PathLike,
    holdout: Any = None,
    target: str | None = None,
    model: Model | None = None,
    treatment: str | None = None,
    outcome: str | None = None,
    public: Public = (),
    interval: Interval | None = None,
) -> Evaluation:
    """Write one HTML page that needs no network: the verdict, the worst fields, and real against synthetic plots.

    The tables and `target` are as for `evaluate`, whose result is returned. A `model` adds its codec tree, training
    curve and causal graph, and with the dotted paths `treatment` and `outcome`, the response of one to the other.
    An `interval` from `confidence_interval` adds that effect with its diagnostics; without one, a `treatment` of two
    values gets its own, from the real records.
    The page shows no value that identifies someone or that fewer than five people hold, except in the `public` fields.
    """
    require_matplotlib()
    if (treatment is not None or outcome is not None) and any(part is None for part in (model, treatment, outcome)):
        raise NestcodecError("A response curve needs a model, a treatment and an outcome. Give all three.")
    refuse_overwriting_inputs(
        path, [data for data in (real, synthetic, holdout) if isinstance(data, str | os.PathLike)]
    )
    with replacing(path) as temporary, plots.style():
        comparison = compare(real, synthetic, holdout, target, 0, public)
        parts = [*data_sections.summary(comparison.evaluation)]
        about_model: list[str] = []
        if model is not None:
            parts += model_sections.caution(model)
            about_model += model_sections.description(model)
            if treatment is not None and outcome is not None:
                about_model += model_sections.response(model, comparison.root, treatment, outcome)
                interval = interval or model_sections.interval(model, real, comparison.root, treatment, outcome)
        if interval is not None:
            about_model += effect_sections.effect(interval)
        parts += data_sections.findings(comparison.evaluation)
        parts += [*data_sections.scores(comparison.evaluation), *data_sections.figures(comparison), *about_model]
        temporary.write_text(markup.document("Synthetic data report", parts), encoding="utf-8")
    return comparison.evaluation


def write_effect_report(interval: Interval, path: PathLike) -> None:
    """Write one HTML page with a result of `confidence_interval`: balance, overlap, placebo and sensitivity."""
    require_matplotlib()
    if not isinstance(interval, Interval):
        raise NestcodecError(f"`interval` must come from confidence_interval, not be a {type(interval).__name__}.")
    with replacing(path) as temporary, plots.style():
        temporary.write_text(markup.document("Effect report", effect_sections.effect(interval)), encoding="utf-8")
