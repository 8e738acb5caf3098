"""Runs the manual: each page's `python` and `sh` blocks, in order, in an empty folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.compute as pc
import pytest

import nestcodec as nc

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = [name for name, text in PAGES.items() if BLOCK.search(text)]


def baseball(data):
    players = nc.read(data / "baseball-tables" / "players.csv.gz").slice(0, 150).select(range(3))
    nc.write(players, "players.csv")
    for name in ("batting", "fielding"):
        rows = nc.read(data / "baseball-tables" / f"{name}.csv.gz").select(range(3))
        nc.write(rows.filter(pc.field("players_id").isin(players["id"])), f"{name}.csv")


def nhefs(data):
    shutil.copy(data / "nhefs" / "nhefs.csv.gz", ".")


SMALL_COPIES = {"sharing-tables": baseball, "treatment-effect": nhefs}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nestcodec.NestcodecWarning")
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if page in SMALL_COPIES:
        SMALL_COPIES[page](request.getfixturevalue("shared_data"))
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(PAGES[page]):
        if language == "python":
            exec(code, names)
        else:
            finished = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert finished.returncode == 0, finished.stderr


def test_links_lead_somewhere_and_every_public_name_is_in_the_reference():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (ROOT / ("" if name == "README" else "docs") / target).exists(), (name, target)
    assert [name for name in nc.__all__ if not re.search(rf"`(nc\.)?{name}\b", PAGES["api"])] == []
