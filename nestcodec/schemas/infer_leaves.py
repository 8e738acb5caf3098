"""Fits the adapter and the codec's tables for one field of single values, none of them null."""

import string
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.codecs import CategoricalCodec, Codec, ConstantCodec, EitherCodec, ListCodec, NumericalCodec, text_codec
from nestcodec.codecs.numerical import ATOMS
from nestcodec.codecs.scale import Scale
from nestcodec.common.arrays import is_quantity, is_text, stored
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import can_be_key, name_words
from nestcodec.privacy.vocabulary import KEY_ENDINGS
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.characters import to_points
from nestcodec.schemas.column import Column
from nestcodec.schemas.grid import Grid, infer_grid, limits, raw
from nestcodec.schemas.infer_categories import MOST_CATEGORIES, NEARLY_ALL, fit_category, frequent_values, uniform
from nestcodec.schemas.keys import looks_like_key
from nestcodec.schemas.labelled import SPECIAL_FLOATS, SPECIAL_NOTE, SpecialFloatAdapter, TextAdapter
from nestcodec.schemas.leaves import ConstantAdapter, NumberAdapter, OwnCodecAdapter
from nestcodec.schemas.marginals import MOST_ATOMS, infer_scale, infer_survival
from nestcodec.schemas.nested import ListAdapter, too_long
from nestcodec.schemas.stand_ins import key_format
from nestcodec.schemas.types import Dictionaries

EVIDENCE = 20  # coincidences that a rule must rule out before it is believed
_CHARACTERS_A_PASS = 40_000


def fit_leaf(codec: Codec, column: Column, dictionaries: Dictionaries) -> Adapter:
    kind, provisional = column.values.type, getattr(codec, "provisional", False)
    if provisional and _is_unique_key(column):
        codec = ConstantCodec(key=True)
    elif isinstance(codec, NumericalCodec) and _is_code(column, provisional):
        codec = CategoricalCodec()
    if isinstance(codec, ConstantCodec):
        return _fit_constant(codec, column)
    if isinstance(codec, CategoricalCodec) and not pa.types.is_nested(kind):
        if (category := fit_category(codec, column, dictionaries)) is not None:
            return category
        codec = text_codec() if is_text(kind) else NumericalCodec()
    if isinstance(codec, EitherCodec) and is_text(kind):
        return _fit_text(codec, column, dictionaries)
    if isinstance(codec, EitherCodec) and isinstance(codec.other, NumericalCodec):
        codec = codec.other
    if isinstance(codec, NumericalCodec) and is_quantity(kind):
        return _fit_any_number(codec, column)
    if type(codec).__module__.startswith("nestcodec.") or not (is_quantity(kind) or pa.types.is_boolean(kind)):
        raise column.error(f"a {type(codec).__name__} cannot model {column.declared.type}. Choose another codec.")
    return OwnCodecAdapter(column.path, codec, kind)


def _is_unique_key(column: Column) -> bool:
    values = column.values
    if column.in_graph or pa.types.is_dictionary(stored(column.declared.type)):
        return False
    if column.public and is_text(values.type):
        return False
    if column.identifier == "key" or (column.identifier and not is_text(values.type)):
        return pc.count_distinct(values).as_py() >= NEARLY_ALL * len(values)
    return not column.identifier and looks_like_key(values, column.path[-1], column.leads)


def _is_code(column: Column, provisional: bool) -> bool:
    """Say whether numbers are labels: they identify, or are the public key of something."""
    if column.public:
        return provisional and name_words(column.path[-1])[-1] in KEY_ENDINGS and _repeats(column, MOST_CATEGORIES)
    return column.identifier is not None


def _repeats(column: Column, most: int) -> bool:
    distinct = pc.count_distinct(column.values).as_py()
    return distinct <= most and distinct <= max(len(column.values) / 2, ATOMS)


def _fit_constant(codec: ConstantCodec, column: Column) -> ConstantAdapter:
    kind = column.values.type
    if not codec.key:
        return ConstantAdapter(column.path, codec, kind)
    if not can_be_key(column.values):
        raise column.error(f"a key is an integer, a string or bytes, not {column.declared.type}. Choose another codec.")
    keys = key_format(column.values, column.owner, column.has_fixed_length)
    return ConstantAdapter(column.path, replace(codec, note="fresh unique values"), kind, keys)


def _fit_text(codec: EitherCodec, column: Column, dictionaries: Dictionaries) -> TextAdapter:
    frequent = frequent_values(replace(codec.labels, draws_rare=True), column, dictionaries)
    rare = column.where(frequent.encode(column.values).number == 0)
    lengths, points = to_points(rare.values)
    spelling = codec.other if isinstance(codec.other, ListCodec) else ListCodec(CategoricalCodec())
    if lengths.max(initial=0) > spelling.cap:
        raise too_long(column.path, lengths.max(), spelling.cap)
    letters = Column(column.path, pa.field("", pa.uint32()), pa.array(points), np.repeat(rare.owner, lengths))
    alphabet = frequent_values(CategoricalCodec(), letters, {})
    if not len(alphabet.labels):  # too few records to take even their letters from
        alphabet = uniform(alphabet, pa.array(list(string.ascii_lowercase.encode()), pa.uint32()))
    spelling = fit_lengths(
        replace(spelling, item=alphabet.codec), column, lengths, rare.owner, frequent.codec.rare_share
    )
    budget = max(_CHARACTERS_A_PASS, 3 * len(column.values))
    share = 1.0 if column.is_cause else min(1.0, float(f"{budget / max(len(points), 1):.1g}"))
    fitted = EitherCodec(frequent.codec, spelling, column.is_cause, "Text")
    declared = stored(column.declared.type)
    variety = 2 ** (declared.index_type.bit_width - 2) if pa.types.is_dictionary(declared) else 2**62
    return TextAdapter(column.path, fitted, frequent, ListAdapter(column.path, spelling, alphabet), share, variety)


def fit_lengths(
    codec: ListCodec, column: Column, lengths: np.ndarray, owner: np.ndarray, occupancy: float
) -> ListCodec:
    declared = stored(column.declared.type)
    if pa.types.is_fixed_size_list(declared) or pa.types.is_fixed_size_binary(declared):
        size = declared.list_size if pa.types.is_fixed_size_list(declared) else declared.byte_width
        survival = (np.arange(size + 1) < size).astype(np.float64)
        return replace(codec, cap=size, least=size, survival=survival, occupancy=occupancy, note=f"length {size}")
    survival = infer_survival(lengths, owner)
    return replace(codec, survival=survival, occupancy=occupancy, note=f"mean length {survival.sum():.3g}")


def _fit_any_number(codec: NumericalCodec, column: Column) -> Adapter:
    values = raw(column.values)
    if (finite := np.isfinite(values)).all():
        return fit_number(codec, column)
    number = fit_number(codec, column.where(finite)._replace(sequence=None))
    counts = [finite.sum(), np.isnan(values).sum(), *((values == special).sum() for special in SPECIAL_FLOATS[1:])]
    labels = CategoricalCodec(shares=np.array(counts) / len(values), draws_rare=True, note=SPECIAL_NOTE)
    return SpecialFloatAdapter(column.path, EitherCodec(labels, number.codec, name="Float"), number)


def _landmarks(grid: Grid, kind: pa.DataType) -> list[float]:
    """Give zero, then the other natural bounds: those of shares and percentages, and the type's own."""
    marks = grid.measure(
        np.array([0, *([] if pa.types.is_temporal(kind) else [1, -1, 100]), *limits(kind)], np.float64)
    )
    # Where a mark is off the grid, the bound is the grid's last point on the way to it from the data.
    return np.where(marks > marks[0], np.floor(marks), np.ceil(marks)).tolist() if grid.whole else marks.tolist()


def _stated_bounds(scale: Scale, codec: NumericalCodec, grid: Grid, column: Column, numbers: np.ndarray) -> Scale:
    for end, bound, rounded in (("low", codec.low, np.ceil), ("high", codec.high, np.floor)):
        if bound is not None:
            given = pa.array([bound], column.values.type if pa.types.is_temporal(column.values.type) else pa.float64())
            number = grid.measure(raw(given))[0]
            if (numbers < number if end == "low" else numbers > number).any():
                raise column.error(f"some values lie past the codec's {end}={bound!r}. Widen it, or remove them.")
            scale = replace(scale, **{end: rounded(number) if grid.whole else number})
    return scale


def fit_number(
    codec: NumericalCodec, column: Column, grid: Grid | None = None, every_atom: bool = False
) -> NumberAdapter:
    kind = column.values.type
    if codec.whole is False and not (pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        raise column.error(f"{kind} lies on a grid, so it cannot have whole=False. Cast it to a float first.")
    grid = grid or infer_grid(column.values, column.owner, continuous=codec.whole is False)
    numbers = grid.numbers(column.values)
    # Released numbers that seldom repeat are still a smooth distribution.
    least = 1 if column.public and _repeats(column, MOST_ATOMS) else MIN_RECORDS
    scale = infer_scale(numbers, column.owner, grid.whole, _landmarks(grid, kind), every_atom, least)
    scale = _stated_bounds(scale, codec, grid, column, numbers)
    fitted = NumericalCodec(
        codec.low,
        codec.high,
        grid.whole,
        codec.rules,
        scale,
        1.0 if grid.whole else grid.unit,
        note=_describe(scale, grid, kind),
    )
    distinct, first = np.unique(numbers, return_index=True)
    atoms = column.values.take(first[np.searchsorted(distinct, scale.atoms)])
    steps = numbers[column.follows] - numbers[column.follows - 1]
    if codec.rules and not every_atom:
        fitted = _with_history(fitted, steps, column.owner[column.follows])
    return NumberAdapter(column.path, fitted, kind, grid, atoms, falls=bool((steps < 0).any()))


def _with_history(codec: NumericalCodec, steps: np.ndarray, owner: np.ndarray) -> NumericalCodec:
    """Model a field that is sorted within lists by its steps, and let any other repeat its previous value."""
    if len(np.unique(owner)) < MIN_RECORDS:
        return codec
    if np.count_nonzero(steps) >= EVIDENCE and (steps.min() >= 0 or steps.max() <= 0):
        scale = infer_scale(steps, owner, bool(codec.whole))
        note = f"{codec.note}, {'rises' if steps.min() >= 0 else 'falls'} along the list"
        return replace(codec, steps=scale, steps_from="previous", note=note)
    repeats = float(np.mean(steps == 0))
    return replace(codec, echo_share=round(repeats / 2, 3)) if repeats > 0.02 else codec


def _describe(scale: Scale, grid: Grid, kind: pa.DataType) -> str:
    if scale.closed:
        return f"{len(scale.atoms)} value{'s' * (len(scale.atoms) != 1)}"
    unit = f"{grid.unit / 10**grid.decimals:g}"
    if pa.types.is_temporal(kind):
        unit += f" {getattr(kind, 'unit', 'day' if pa.types.is_date32(kind) else 'ms')}"
    parts = [f"steps of {unit}" if grid.whole else "continuous"]
    for word, bound in (("from", scale.low), ("up to", scale.high)):
        if np.isfinite(bound) and not (
            pa.types.is_temporal(kind) and not scale.span[0] - 1 <= bound <= scale.span[1] + 1
        ):
            parts.append(f"{word} {grid.to_arrow(np.array([bound]), kind).cast(pa.string())[0]}")
    return ", ".join(parts)
