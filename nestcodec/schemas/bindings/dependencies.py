"""A field's dependencies in a model file."""

import numpy as np

from nestcodec.codecs.dependency import Dependencies, Dependency, Input
from nestcodec.schemas.bindings.saving import Json

_AS_THEY_ARE = ("cells", "exceptions", "values", "is_function", "made_up", "leaks")
_ANY_GROUP = -1


def describe_dependencies(dependencies: Dependencies) -> Json:
    return [
        {
            "inputs": [list(own) for own in one.inputs],
            "classes": one.allowed.shape[1],
            "allowed": np.packbits(one.allowed, axis=1),
            **{name: getattr(one, name) for name in _AS_THEY_ARE},
        }
        for one in dependencies.each
    ]


def restore_dependencies(node: Json) -> Dependencies:
    if node.get("dependency"):
        return Dependencies((_of_groups(node),))
    return Dependencies(tuple(map(_restore, node.get("dependencies", ()))))


def _restore(node: Json) -> Dependency:
    return Dependency(
        tuple(Input(tuple(path), *rest) for path, *rest in node["inputs"]),
        allowed=np.unpackbits(node["allowed"], axis=1, count=node["classes"]) > 0,
        **{name: node[name] for name in _AS_THEY_ARE},
    )


def _of_groups(node: Json) -> Dependency:
    """Read the earliest form, in which classes go with the cells of one `parent` that are in the same group."""
    table = node["dependency"]
    groups, own = np.append(table["parent_groups"], [_ANY_GROUP])[:, None], table["own_groups"]
    if node["kind"] == "number":  # which has two classes before its atoms
        own = np.append([_ANY_GROUP] * 2, own)
    allowed = (groups == own) | (groups == _ANY_GROUP) | (own == _ANY_GROUP)
    inputs = (Input(tuple(node["parent"]), table["breaks"]),)
    return Dependency(inputs, np.arange(len(groups) - 1)[None], allowed, leaks=True)
