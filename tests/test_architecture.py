"""Imports point one way: codecs <- codecs_causal <- schemas <- the rest."""

import ast
from pathlib import Path

import pytest

import nestcodec as nc

PACKAGE = Path(nc.__file__).parent
LAYERS = ["errors", "arrays", "codecs", "codecs_causal", "schemas"]


def imports(folder):
    for file in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize("layer", LAYERS[2:])
def test_a_layer_imports_only_those_below_it(layer):
    found = set(imports(layer))
    inner = {[*name.split("."), "the whole package"][1] for name in found if name.startswith("nestcodec")}
    assert inner <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert layer == "schemas" or not any(name.startswith(("pyarrow", "nestcodec.arrays")) for name in found)


def test_every_public_name_exists():
    assert all(getattr(nc, name) is not None for name in nc.__all__)
