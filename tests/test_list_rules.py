"""No value twice in a list, and nothing after an item that ends it."""

import warnings
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax

import nestcodec as nc
from nestcodec.codecs.context import Exact
from nestcodec.codecs.lists.rules import ListRules, Unique
from nestcodec.codecs.repeats import Used, log_odds, ticket, without_repeats
from nestcodec.training.preparation import prepared

WARDS = [f"ward {letter}" for letter in "abcd"]


def patients(count=500, revived=0, repeated=0):
    """Some see every ward, and a few see one that is too rare to store."""
    rng, records = np.random.default_rng(0), []
    for number in range(count):
        wards = [*rng.permutation(WARDS), f"ward {number % 25}"] if number % 10 == 0 else rng.permutation(WARDS)
        wards = rng.permutation(wards)[: rng.integers(2, 6)]
        deaths = rng.random(len(wards)) < 0.2
        visits = [{"ward": str(ward), "died": bool(died)} for ward, died in zip(wards, deaths, strict=True)]
        records.append({"visits": visits[: deaths.argmax() + 1] if deaths.any() else visits})
    records[1 : 1 + revived] = [{"visits": [{"ward": ward, "died": True} for ward in WARDS[:2]]}] * revived
    records[-1 - repeated : -1] = [{"visits": [{"ward": WARDS[0], "died": False}] * 2}] * repeated
    return records


def inferred(data, **options):
    with prepared(data, 0, **options) as ready:
        return ready.root


def broken(table):
    """Count the lists with a ward twice, and those that go on after a death."""
    lists = table["visits"].to_pylist()
    twice = sum(len({visit["ward"] for visit in visits}) < len(visits) for visits in lists)
    return twice, sum(any(visit["died"] for visit in visits[:-1]) for visits in lists)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):  # it is hardly trained
        fitted = nc.fit(patients(revived=2, repeated=2), [("visits.ward", "visits.died")], seed=0, max_epochs=1)
    fitted.save(path := tmp_path_factory.mktemp("lists") / "model")
    return nc.load(path)


def test_used_classes_get_their_share_and_the_others_keep_their_proportions():
    logits, chosen = np.random.default_rng(0).normal(size=(40, 1)).astype(np.float32), [3, 35]
    used = Used(np.array([[1 << 3, 1 << 3]], np.uint32), np.array([log_odds(0.1)], np.float32))
    before, after = softmax(logits[:, 0]), softmax(np.asarray(without_repeats(logits, used))[:, 0])
    others = np.delete(before, chosen)
    assert after[chosen].sum() == pytest.approx(0.1, rel=1e-4)
    assert np.delete(after, chosen) == pytest.approx(0.9 * others / others.sum(), rel=1e-4)


def test_a_lists_tickets_pick_every_stand_in_once():
    for salt in np.random.default_rng(0).integers(2**32, size=5, dtype=np.uint32):
        assert sorted(np.asarray(ticket(np.full(3000, salt), np.arange(3000))) % 3000) == list(range(3000))


def test_each_item_has_seen_what_its_own_list_held_so_far():
    rng, lengths = np.random.default_rng(0), [1, 9, 3, 17, 2]
    position, classes = np.concatenate([np.arange(length) for length in lengths]), rng.integers(0, 40, sum(lengths))
    values = Exact(classes.astype(np.float32), np.zeros(len(classes), np.float32), np.arange(len(classes)) % 7 != 0)
    [seen] = ListRules((Unique((), 40, None, 0.0, False),)).seen_so_far(values, position)
    for at, (low, high) in enumerate(np.asarray(seen.bits).tolist()):
        own = [classes[row] for row in range(at - position[at], at + 1) if row % 7]
        assert (high << 32 | low, seen.rare[at]) == (sum(1 << int(one) for one in set(own) if one), own.count(0))


def test_samples_keep_both_rules_despite_dirty_rows(model):
    assert "unique(visits.ward))" in str(model)
    assert "not previous(visits.died))" in str(model)
    sample = model.sample(4000, seed=0)
    assert broken(sample) == (0, 0)
    made_up = Counter(sum(visit["ward"] not in WARDS for visit in visits) for visits in sample["visits"].to_pylist())
    assert made_up[2] > 0


def test_exceptions_count_from_five_people():
    assert "but for" not in repr(inferred(patients(revived=4, repeated=4)).codec)
    data = patients(3000, revived=6, repeated=12)
    visits = inferred(data).parts["visits"].codec
    deaths = sum(visit["died"] for record in data for visit in record["visits"])
    assert visits.rules.endings[0].exceptions == pytest.approx(6 / deaths)
    assert visits.rules.unique[0].exceptions == pytest.approx(12 / sum(len(one["visits"]) - 1 for one in data))
    assert repr(visits).count("but for") == 2


def test_numbers_that_never_repeat_are_labels_or_strictly_sorted():
    rng = np.random.default_rng(0)
    data = [
        {"picks": rng.choice(9, 4, False).tolist(), "weeks": np.sort(rng.choice(9, 3, False)).tolist()}
        for _ in range(300)
    ]
    parts = inferred(data).parts
    assert parts["picks"].item.labels.to_pylist() == list(range(9))
    assert parts["picks"].codec.rules.unique[0].ends
    assert parts["weeks"].item.codec.steps.low == 1
    assert parts["weeks"].codec.rules.endings[0].breaks.tolist() == [7.5]


@pytest.mark.parametrize(
    ("rule", "breaks", "ends", "null_ends"),
    [
        ("previous(visits.stage) < 3", [2.5], [False, True], False),
        ("previous(visits.stage) != 3", [2.5, 3.5], [False, True, False], False),
        ("is_null(previous(visits.left))", [], [True], False),
    ],
)
def test_a_declared_end_may_be_a_number_or_a_value_that_is_present(rule, breaks, ends, null_ends):
    rng = np.random.default_rng(0)
    data = [
        {
            "visits": [{"stage": int(rng.integers(3)), "left": None} for _ in range(3)]
            + [{"stage": 3, "left": rng.normal()}] * (k % 2)
        }
        for k in range(100)
    ]
    [ending] = inferred(data, rules={"*": False, rule: True}).parts["visits"].codec.rules.endings
    assert (ending.breaks.tolist(), ending.ends.tolist(), ending.null_ends) == (breaks, ends, null_ends)


@pytest.mark.slow
def test_counterfactuals_keep_the_rules_and_the_past(model):
    table = pa.Table.from_pylist([record for record in patients() if len(record["visits"]) > 2])
    moved = model.counterfactual(table, {"visits[1].ward": WARDS[0]}, seed=0)
    pairs = list(zip(table["visits"].to_pylist(), moved["visits"].to_pylist(), strict=True))
    assert all(after[0] == before[0] and after[1]["ward"] == WARDS[0] for before, after in pairs)
    assert broken(moved.filter([before[0]["ward"] != WARDS[0] for before, _ in pairs])) == (0, 0)
    killed = model.counterfactual(table, {"visits[1].died": True}, seed=0)
    assert {len(visits) for visits in killed["visits"].to_pylist()} == {2}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(overlap|seldom|rarely):nestcodec.NestcodecWarning")
def test_removing_censoring_does_not_revive_the_dead(model):
    do, versus = {"visits[0].died": True}, {"visits[0].died": False, "visits[1].died": False}
    with pytest.warns(nc.NestcodecWarning, match="A rule ends each list at a value of 'visits.died'"):
        assert model.effect("count(visits[:3].ward)", do, versus, censoring="visits", seed=0).value == -2
