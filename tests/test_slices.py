"""Slices in `do`, and lists that are made to go on."""

import pyarrow as pa
import pytest

import nestcodec as nc
from nestcodec.cli.assignments import interventions
from nestcodec.examples import clinic
from nestcodec.queries.causality import check_interventions
from nestcodec.queries.instructions import read_do
from nestcodec.schemas.infer import infer
from nestcodec.schemas.types import as_records

PATIENTS = clinic.sample(300, seed=1)


@pytest.fixture(scope="module")
def model():
    return nc.fit(PATIENTS, clinic.graph, seed=0, max_epochs=1)


def test_the_narrower_entry_wins_in_whatever_order_they_come(model):
    typed = ["visits[3].score=3", "visits[2:5].score=2", "visits[1:].score=1", "visits.score=0"]
    do = interventions(typed, model.schema)
    histories = model.sample(300, do=do, seed=0)["visits"].to_pylist()
    assert max(map(len, histories)) > 6
    for visits in histories:
        assert [visit["score"] for visit in visits] == [0, 1, 2, 3, 2, *[1] * len(visits)][: len(visits)]


@pytest.mark.slow
def test_a_counterfactual_keeps_all_that_precedes_a_slice(model):
    changed = model.counterfactual(PATIENTS, {"visits[2:4].treated": True}, seed=0)["visits"].to_pylist()
    for before, after in zip(PATIENTS["visits"].to_pylist(), changed, strict=True):
        assert after[:2] == before[:2]
        assert [visit["severity"] for visit in after[2:3]] == [visit["severity"] for visit in before[2:3]]
        assert all(visit["treated"] for visit in after[2:4])
    assert not all(visit["treated"] for visits in changed for visit in visits[4:])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"do": {"visits[-2:].treated": True}}, "no negative position"),
        ({"do": {"visits[:-1].treated": True}}, "no negative position"),
        ({"do": {"visits[2:2].treated": True}}, "slice is empty"),
        ({"do": {"visits[:0].treated": True}}, "slice is empty"),
        ({"do": {"visits[:3].treated": True, "visits[2:].treated": False}}, "neither is inside the other"),
        ({"given": {"visits[:2].treated": True}}, r"needs a position, as in 'visits\[0\].treated'"),
        ({"do": {"visits[1:].treated": True}, "given": {"visits[4].treated": True}}, "in both"),
    ],
)
def test_a_slice_that_means_nothing_is_refused(model, query, message):
    with pytest.raises(nc.NestcodecError, match=message):
        model.sample(1, **query)


def test_a_block_is_set_whole_at_every_position():
    graph = [("age", "visits.severity"), ("visits.severity", nc.Block("visits.treated", "visits.score"))]
    records = as_records(PATIENTS, PATIENTS.schema)
    root = infer(nc.from_schema(PATIENTS.schema, graph), PATIENTS.schema, records, {})
    whole = {"visits[1:].treated": True, "visits[1:3].score": 0, "visits[3:].score": 1}
    check_interventions(root, read_do(whole, root.type, 1))
    with pytest.raises(nc.NestcodecError, match="part of a block"):
        check_interventions(root, read_do({"visits[1:].treated": True, "visits[1:3].score": 0}, root.type, 1))


@pytest.mark.slow
def test_a_list_that_is_made_to_go_on_keeps_its_items_and_then_stops_by_itself(model):
    core = model.core
    (records, report), *_ = core.run(
        core.abduct(PATIENTS, seed=0), [nc.Instruction.going_on(("visits",), 3)], checks_overlap=True
    )
    histories = pa.record_batch(records)["visits"].to_pylist()
    pairs = list(zip(PATIENTS["visits"].to_pylist(), histories, strict=False))
    assert all(after[: len(before)] == before and (len(before) < 3 or after == before) for before, after in pairs)
    lengths = {len(after) for before, after in pairs if len(before) < 3}
    assert min(lengths) == 3 < max(lengths)
    assert (report.set_typicality == 1).all()
    (_, report), *_ = core.run(
        core.abduct(PATIENTS, seed=0), [nc.Instruction.going_on(("visits",), 3, True)], checks_overlap=True
    )
    assert (report.set_typicality < 1).all()
