"""Imports point one way: each part of the package imports only the parts on earlier lines of LAYERS."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import nestcodec as nc

PACKAGE = Path(nc.__file__).parent
LAYERS = [
    "errors",
    "common nn regression",
    "codecs privacy",
    "codecs_causal files examples",
    "schemas runtime",
    "expressions",
    "rules",
    "related evaluation constraints",
    "queries testing",
    "subjects",
    "storage",
    "model",
    "training",
    "intervals",
    "report",
    "cli",
    "__main__",
]
LAYER_OF = {part: number for number, line in enumerate(LAYERS) for part in line.split()}


def imports(part):
    for file in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_layer():
    assert {file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in PACKAGE.rglob("*.py")} == {
        "__init__",
        *LAYER_OF,
    }


@pytest.mark.parametrize("part", LAYER_OF)
def test_a_part_imports_only_those_below_it(part):
    # The package's own names reach everything below the commands.
    inner = {[*name.split("."), "report"][1] for name in imports(part) if name.split(".")[0] == "nestcodec"}
    assert {other for other in inner - {part} if LAYER_OF[other] >= LAYER_OF[part]} == set()


@pytest.mark.parametrize("part", ["nn", "codecs", "codecs_causal"])
def test_codecs_know_nothing_of_arrow(part):
    assert not [name for name in imports(part) if name.startswith("pyarrow")]


def test_work_on_tables_alone_does_not_load_jax():
    modules = ", ".join(f"nestcodec.{name}" for name in ("files", "related", "evaluation", "report", "examples", "cli"))
    script = f"import sys, {modules}; print('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_every_public_name_exists():
    assert all(getattr(nc, name) is not None for name in nc.__all__)
