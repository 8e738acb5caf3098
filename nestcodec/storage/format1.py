"""Migrates format 1, which named the classes of its release and left their constants and choices unsaid.

Those are spelled out here as they were, so nothing in this file may follow a change to today's defaults or inference.
"""

import hashlib
import json
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import ndtr

from nestcodec.codecs import ConstantCodec
from nestcodec.schemas.bindings.base import Place
from nestcodec.schemas.bindings.saving import Classes, Json, describe_codec, own_class
from nestcodec.schemas.bindings.struct import CausalStructBinding, StructBinding
from nestcodec.schemas.bindings.ties import describe_ties, limited_by
from nestcodec.schemas.types import record_type
from nestcodec.storage.container import Document
from nestcodec.storage.weights import Grouping, Parameters, by_field, field_path

_ATTENTION_LAYERS = {"ask": "query", "offer": "key_value", "mix": "output", "widen": "expand", "narrow": "contract"}
_ATTENTION_LAYER = re.compile(rf"(?<=/decoder/attention/~/)({'|'.join(_ATTENTION_LAYERS)})(?=\d)")


class Saved(SimpleNamespace):
    """An object of that release: its `cls` name, and its fields."""


def migrate(header: Mapping[str, str], tensors: Mapping[str, np.ndarray], classes: Classes) -> Document:
    digest = hashlib.sha256(header["description"].encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    if digest.hexdigest() != header["sha256"]:
        raise ValueError("the digest does not match")
    schema, root, history, findings = _read(json.loads(header["description"]), tensors, classes)
    migration = _Migration()
    record, _ = migration.field(root, "")
    arrays = {_renamed(name): tensor for name, tensor in tensors.items()}
    codec = Place((), record_type(schema), classes).restore(record).codec
    description = {"schema": schema, "record": record, "history": _fields(history), "panel": None}
    description["findings"] = list(map(_fields, findings))
    return Document(description, by_field(codec, Parameters(arrays, lambda path, _: migration.groupings[path])))


def _renamed(name: str) -> str:
    return _ATTENTION_LAYER.sub(lambda found: _ATTENTION_LAYERS[found[0]], name).removeprefix("weights/")


def _read(description: Json, tensors: Mapping[str, np.ndarray], classes: Classes) -> Any:
    objects: list[Any] = []

    def read(value: Json) -> Any:
        match value:
            case list():
                return list(map(read, value))
            case {"tuple": items}:
                return tuple(read(items))
            case {"mapping": items}:
                return dict(read(items))
            case {"array": name}:
                return tensors[name]
            case {"schema": name}:
                return pa.ipc.read_schema(pa.py_buffer(tensors[name]))
            case {"column": [schema, name]}:
                batch = pa.ipc.read_record_batch(pa.py_buffer(tensors[name]), read(schema))
                batch.validate(full=True)
                return batch.column(0)
            case {"object": number}:
                return objects[number]
        return value

    for entry in description["objects"]:
        name, fields = entry["class"], {key: read(value) for key, value in entry["fields"].items()}
        objects.append(own_class(name, classes)(**fields) if entry["own"] else Saved(cls=name, **fields))
    return read(description["model"])


def _fields(saved: Saved | None, *names: str) -> Json:
    return saved and {name: getattr(saved, name) for name in names or vars(saved) if name != "cls"}


def _mechanism(kind: str, **settings: Json) -> Json:
    return {"kind": kind, "version": 1, **settings}


def _marginal(scale: Saved) -> Json:
    knots, scores, mass = scale.knots, scale.scores, np.diff(ndtr(scale.scores))
    first, last = min([knots[0], *scale.atoms]), max([knots[-1], *scale.atoms])
    centre = float(np.round(first)) if min(abs(first), abs(last)) > last - first else 0.0
    lower, median, upper = np.interp([-0.67, 0, 0.67], scores, knots)
    if scale.low >= 0:
        logarithm = np.log(np.maximum(knots, 0) + max(median, knots[-1] * 1e-6) / 100)
    else:
        logarithm = np.arcsinh((knots - median) / max(upper - lower, (knots[-1] - knots[0]) * 1e-6))
    warps = np.stack([knots, logarithm], axis=1)
    middles = (warps[1:] + warps[:-1]) / 2
    means = np.average(middles, 0, mass)
    warps = (warps - means) / np.sqrt(np.average((middles - means) ** 2 + np.diff(warps, axis=0) ** 2 / 12, 0, mass))
    points = np.append(middles[:, 0], scale.atoms) - centre
    shares = np.append(mass / mass.sum() * max(1 - np.sum(scale.shares), 1e-6), scale.shares)
    mean, bounded = np.average(points, weights=shares), np.isfinite([scale.low, scale.high])
    return {
        "knots": knots,
        "normal_scores": scores,
        "bounds": [bound if np.isfinite(bound) else None for bound in (scale.low, scale.high)],
        "atoms": scale.atoms,
        "atom_shares": scale.shares,
        "only_atoms": scale.closed,
        "centre": centre,
        "warps": np.column_stack([scores, warps]),
        "reach": np.array([first, last]) - centre + np.where(bounded, 0.5, 1.0) * [first - last, last - first],
        "mean": mean,
        "deviation": max(np.sqrt(np.average((points - mean) ** 2, weights=shares)), (last - first) / 20),
    }


def _padded(codec: Saved, classes: int, scales: int = 0, knots: int = 0) -> tuple[int, ...]:
    breaks = len(codec.match.parent_groups) if codec.match else 0
    return tuple(map(max, (classes, breaks, scales, knots), codec.padding, strict=True))


def _classes(codec: Saved) -> tuple[Json, Hashable]:
    sizes = _padded(codec, 8 * -(-len(codec.shares) // 8))
    vector_size = int(np.clip(2 * np.log2(sizes[0]) - 2, 4, 24))
    signature = "categorical", sizes, bool(codec.ordered)
    return {"shares": codec.shares, "least_share": 1e-7, "vector_size": vector_size}, signature


def _is_null_mark(codec: Any) -> bool:
    return isinstance(codec, Saved) and codec.cls == "OptionalCodec" and codec.share == 1


def _is_composite(codec: Any) -> bool:
    if not isinstance(codec, Saved):
        return codec.composite
    return _is_composite(codec.inner) if codec.cls == "OptionalCodec" else hasattr(codec, "width")


@dataclass
class _Migration:
    """Each method gives a mechanism, and the signature by which that release stacked it with its siblings."""

    groupings: dict[str, Grouping] = field(default_factory=dict)

    def field(self, adapter: Saved, path: str, parent: Json = None) -> tuple[Json, Hashable]:
        codec = adapter.codec
        match adapter.cls:
            case "NumberAdapter":
                return self.number(adapter, parent)
            case "CategoryAdapter":
                classes, signature = _classes(codec)
                rules = {"takes_rules": codec.rules, "dependency": _fields(codec.match), "ordered": bool(codec.ordered)}
                settings = classes | rules | _fields(codec, "note", "draws_rare") | {"parent": parent}
                return _mechanism("category", labels=adapter.labels, stand_ins=None, **settings), signature
            case "ConstantAdapter":
                return _mechanism("constant", note=codec.note, keys=_fields(adapter.keys)), "constant"
            case "OwnCodecAdapter":
                return _mechanism("own", codec=describe_codec(codec), binding=[], parts=[]), codec.signature
            case "TextAdapter":
                frequent, label = self.field(adapter.frequent, path, parent)
                spelling, letters = self.field(adapter.spelling, path)
                limits = {"trained_share": adapter.share, "most_spellings": adapter.variety}
                text = _mechanism("text", frequent=frequent, spelling=spelling, embeds_spelling=codec.reveals, **limits)
                return text, letters and ("either", label, letters, codec.reveals)
            case "SpecialFloatAdapter":
                (classes, label), (finite, number) = _classes(codec.labels), self.number(adapter.finite, None)
                return _mechanism("float", finite=finite, **classes), ("either", label, number, True)
            case "OptionalAdapter":
                value, inner = self.field(adapter.inner, path, parent)
                optional = _mechanism("optional", present_share=codec.share, value=value)
                signature = None if inner is None else ("optional", inner)
                return (value if _is_null_mark(codec) else optional), signature
            case "ListAdapter":
                return self.list(adapter, path)
        return self.struct(adapter, path)

    def number(self, adapter: Saved, parent: Json) -> tuple[Json, Hashable]:
        codec = adapter.codec
        scales = [scale for scale in (codec.scale, codec.steps) if scale]
        knots = 2 ** max(len(scale.knots) - 2 for scale in scales).bit_length()
        sizes = _padded(codec, max(1, *(len(scale.atoms) for scale in scales)), len(scales), knots)
        return _mechanism(
            "number",
            note=codec.note,
            parent=None if codec.side else parent,
            ties=describe_ties(limited_by(parent[0], codec.side, codec.steps_from == "sibling"))
            if codec.side
            else None,
            repeats="limit" if codec.side else "previous",
            steps_from="parent" if codec.steps_from == "sibling" else codec.steps_from,
            grid=_fields(adapter.grid),
            stated_bounds=[None if bound is None else pa.array([bound]) for bound in (codec.low, codec.high)],
            takes_rules=codec.rules,
            marginal=_marginal(codec.scale),
            exact_atoms=adapter.atoms,
            steps=codec.steps and _marginal(codec.steps),
            embeds_steps=sizes[2] > 1,
            repeat_share=codec.echo_share,
            dependency=_fields(codec.match),
            falls=adapter.falls,
            vector_size=int(np.clip(np.log2(sizes[0]) + 1, 1, 12)),
            logistics=5,
            score_limits=[3.0, 5.0],
            blend_rate=6.0,
        ), ("numerical", sizes)

    def list(self, adapter: Saved, path: str) -> tuple[Json, Hashable]:
        codec, (item, inner) = adapter.codec, self.field(adapter.item, f"{path}[]")
        settings = _fields(codec, "note", "survival", "occupancy", "width") | {
            "stop_width": 32,
            "widest_condition": 256,
        }
        node = _mechanism("list", lengths=[codec.least, codec.cap], item=item, **settings)
        if codec.padding is None or inner is None:
            return node, None
        return node, ("list", inner, codec.cap, codec.least, codec.width, codec.padding.tobytes())

    def struct(self, adapter: Saved, path: str) -> tuple[Json, Hashable]:
        codec, links = adapter.codec, {name: [parent] for name, parent in adapter.codec.links.items()}
        fields = {n: self.field(adapter.fields[n], path + field_path(n), links.get(n)) for n in codec.fields}
        kind, binding = (
            ("struct", StructBinding) if codec.cls == "StructCodec" else ("causal struct", CausalStructBinding)
        )
        node = _mechanism(kind, fields=[[name, field] for name, (field, _) in fields.items()], **_parents(codec))
        parents = binding.restore_codec(node, dict.fromkeys(fields, ConstantCodec())).parents
        alike: dict[Hashable, list[str]] = {}
        for name in parents:
            alike.setdefault(fields[name][1], []).append(name)
        groups = []
        for signature, names in alike.items():
            apart = signature is None or (_is_composite(codec.fields[names[0]]) and len(names) < 5)
            groups += [([name], False) for name in names] if apart else [(names, True)]
        self.groupings[path] = groups
        order = {name: place for place, name in enumerate(name for names, _ in groups for name in names)}
        decoder = codec.decoder or ("edges" if len(fields) <= 80 else "pooled")
        node |= {
            "null_marks": [name for name in fields if _is_null_mark(codec.fields[name])],
            "embedding_order": list(order),
            "indirect": [n for names, stacked in groups for n in names if stacked and _is_composite(codec.fields[n])],
            "widest_embedding": 512,
            "decoder": {"kind": decoder, "heads": 4, "direct_parents": 6, "pool": 32}
            | _fields(codec, "width", "layers"),
        }
        kinds = tuple((fields[names[0]][1], len(names)) for names, _ in groups)
        wiring = tuple((frozenset(map(order.get, parents[name])), order.get(codec.links.get(name))) for name in order)
        return node, None if None in alike else ("struct", kinds, wiring, codec.decoder, codec.width, codec.layers)


def _parents(codec: Saved) -> Json:
    if codec.cls == "StructCodec":
        return {
            "order": [name for name in codec.order or codec.fields if name not in codec.sinks],
            "sinks": codec.sinks,
        }
    left_out = [name for name in codec.fields if name not in codec.graph.nodes and name not in codec.sinks]
    roles = codec.others if isinstance(codec.others, dict) else dict.fromkeys(left_out, codec.others)
    others = {role: [name for name in left_out if roles[name] == role] for role in ("causes", "effects")}
    return {"graph": _fields(codec.graph, "nodes", "edges", "blocks") | others, "sinks": codec.sinks}
