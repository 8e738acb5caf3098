import base64
import os
import re
import shutil
import subprocess
from types import SimpleNamespace
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nestcodec import NestcodecError
from nestcodec.evaluation.graph_check import Finding
from nestcodec.evaluation.levels import read_levels
from nestcodec.examples import clinic, loan
from nestcodec.report import model_sections, write_report
from nestcodec.report.disclosure import cells_of, shares

NAME = '"><script>document.title="ran"</script>'
LABELS = [r"$\frac{$ <b>&", "$5 or $6", "東京\x01"]


def plotted_text(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    roots = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [node.text for root in roots for node in root.iter("{http://www.w3.org/2000/svg}text")]


def true_model(simulator, findings=()):
    """What the page reads of a model, with the simulator's own answers."""
    history = SimpleNamespace(checked_at=[1, 2], training_loss=[3.0, 2.0], validation_loss=[3.1, 2.4])
    graph = nx.DiGraph(simulator.graph)
    return SimpleNamespace(codec=NAME, history=history, graph=graph, findings=list(findings), sample=simulator.sample)


@pytest.fixture(scope="module")
def awkward_page(tmp_path_factory):
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            NAME: LABELS * 64 + ["four hold"] * 4 + ["one holds"] * 4,
            "pay": np.append(rng.normal(50, 5, 196), [987_654.0] * 4),
            "tags": [["usual"]] * 199 + [["repeated"] * 50],
        }
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(table, table, path, model=true_model(loan, [Finding(NAME, "S", 0.4, 1e-20)]))
    return path


def test_text_stays_text(awkward_page):
    page = awkward_page.read_text(encoding="utf-8")
    assert "<script" not in page
    assert {LABELS[0], LABELS[1], "東京\N{REPLACEMENT CHARACTER}"} <= set(plotted_text(page))


def test_rare_values_are_not_shown_even_when_the_synthetic_data_copies_them(awkward_page):
    page = awkward_page.read_text(encoding="utf-8")
    texts = plotted_text(page)
    assert "usual" in texts
    assert not re.search("four hold|one holds|repeated|987.?654", re.sub('src="[^"]*"', "", page) + " ".join(texts))
    assert 50 <= max(float(text) for text in texts if re.fullmatch(r"[\d.]+(e\d+)?", text)) < 100


def test_nothing_is_shown_that_identifies_or_that_few_people_hold(tmp_path):
    rng = np.random.default_rng(0)
    who = np.append(np.repeat(np.arange(40), 5), [40] * 60)
    table = pa.table(
        {
            "customer_id": who + 70_000,
            "address": [f"{k // 8} Quiet Road" for k in who],
            "phone": 5_550_100 + who // 8,
            "town": np.where(who < 37, "Largeton", "Smallham"),
            "note": np.array(["plain", "late", "early", "ask ada@mail.example"])[who % 4],
            "income": np.where(who < 40, rng.normal(50, 5, 41)[who], 987_654),
        }
    )

    def shown(**options):
        result = write_report(table, table, tmp_path / "report.html", **options)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return " ".join([str(result), re.sub('src="[^"]*"', "", page), *plotted_text(page)])

    text = shown()
    assert not [word for word in ("Largeton", "plain", "determines(", "Real identifying values") if word not in text]
    assert not re.search(r"Quiet|555.?01|5\.55e|700[0-4]\d|Smallham|ada@|987.?654|[2-9]00000|1e6", text)
    text = shown(public=["town", "address"])
    assert all(word in text for word in ("Smallham", "5 Quiet Road"))


def test_the_verdicts_come_first(awkward_page):
    page = awkward_page.read_text(encoding="utf-8")
    order = [
        "copies real records",
        "contradicts the causal graph",
        "Worst fields",
        "<img",
        "Codec tree",
        "Add the edge",
    ]
    places = [page.index(text) for text in order]
    assert places == sorted(places)


def test_the_page_loads_in_a_browser(awkward_page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("no chromium on PATH")
    page = awkward_page.read_text(encoding="utf-8")
    assert not re.search(r'(src|href)="(?!data:)|url\(|@import', page)
    # The page allows no script, so one around it does the looking.
    (tmp_path / "outer.html").write_text(
        f'<iframe src="{awkward_page.as_uri()}" onload="const page = this.contentDocument; document.title = ['
        "page.title, page.scripts.length, [...page.images].filter(image => image.naturalWidth > 0).length,"
        'page.querySelector(`pre`).textContent.length].join()"></iframe>'
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "outer.html").as_uri()]
    seen = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert f"<title>Synthetic data report,0,{page.count('<img')},{len(NAME)}</title>" in seen


def test_bars_are_percentages_and_those_of_few_records_are_empty():
    table = pa.table({"x": ["a"] * 12 + ["b"] * 5 + [None] * 3})
    root = read_levels(table, table[8:])
    cells = cells_of(root, root.columns[0], 30)
    real, synthetic = shares(root, cells.index, len(cells))
    assert cells.names == ["a", "b", "(null)"]
    np.testing.assert_allclose([real, synthetic], [[60, 25, 0], [0, 500 / 12, 0]])


def test_times_and_decimals_are_plotted(tmp_path):
    ticks = pa.array(np.random.default_rng(0).integers(0, 20_000, 60))
    table = pa.table({"day": ticks.cast(pa.int32()).cast(pa.date32()), "wait": ticks.cast(pa.duration("s"))})
    table = table.append_column("at", ticks.cast(pa.timestamp("ns", "UTC")))
    write_report(table, table, tmp_path / "report.html")
    assert any(re.fullmatch(r"19[789]\d", text) for text in plotted_text((tmp_path / "report.html").read_text()))


def response_rows(simulator, treatment, outcome):
    root = read_levels(simulator.sample(1000))
    html = "".join(model_sections.response(true_model(simulator), root, treatment, outcome))
    return {name: float(mean) for name, mean in re.findall(r'<tr><td>(.*?)</td><td class="number">(.*?)</td>', html)}


def test_response_curves_follow_the_true_mechanism():
    rows = response_rows(loan, "I", "S")
    assert len(rows) >= 4
    assert rows == pytest.approx({income: -4 + 1.5 * max(float(income), 0) for income in rows}, abs=0.2)
    assert response_rows(clinic, "visits.treated", "visits") == pytest.approx({"False": 3.13, "True": 6.11}, abs=0.3)
    assert response_rows(clinic, "visits.treated", "visits.score") == pytest.approx(
        {"False": 0.3, "True": -2.63}, abs=0.2
    )
    rows = response_rows(clinic, "visits.severity", "visits.treated")
    assert rows == pytest.approx({value: 1 / (1 + np.exp(0.3 - 1.2 * float(value))) for value in rows}, abs=0.03)


def test_mistakes_are_named_and_leave_files_alone(tmp_path):
    table, path = loan.sample(30), tmp_path / "real.parquet"
    pq.write_table(table, path)
    with pytest.raises(NestcodecError):
        write_report(path, table, path)
    with pytest.raises(NestcodecError, match="needs a model"):
        write_report(table, table, path, treatment="I", outcome="S")
    with pytest.raises(NestcodecError, match=r"treatment 'i'.*Did you mean 'I'"):
        write_report(table, table, path, model=true_model(loan), treatment="i", outcome="S")
    assert pq.read_table(path).equals(table)
    assert list(tmp_path.iterdir()) == [path]
