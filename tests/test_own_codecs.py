"""Codecs written outside the package, from docs/examples, against models whose truth is known."""

import ast
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from delimited import DelimitedCodec
from own_codec import PoissonCodec
from pair import PairCodec

import nestcodec as nc

pytestmark = pytest.mark.filterwarnings("ignore::nestcodec.NestcodecWarning")
EXAMPLES = sorted((Path(__file__).parents[1] / "docs" / "examples").glob("*.py"))
GRAPH = [("dose", "pressure"), ("pressure", "risk"), ("dose", "ticket"), "age"]


@dataclass(frozen=True, eq=False, repr=False)
class Wrap(nc.WrapperCodec):
    pass


def numbers():
    return PairCodec(nc.NumericalCodec(), nc.NumericalCodec())


def tickets():
    parts = {"site": nc.CategoricalCodec(), "ward": nc.CategoricalCodec(), "bed": nc.NumericalCodec()}
    return DelimitedCodec(nc.CausalStructCodec(parts, [("site", "bed"), "ward"]), integers=("bed",))


def visit():
    fields = {name: nc.NumericalCodec() for name in ("drug", "level", "noise")}
    return nc.CausalStructCodec(fields, [("drug", "level"), "noise"])


def patients(n, seed, dose=None, first=None):
    """One seed gives the same people under any intervention."""
    rng = np.random.default_rng(seed)
    age, *noise = rng.standard_normal((4, n))
    coin = rng.integers(2, size=n)
    dose = coin if dose is None else np.full(n, dose)
    first = 2 * dose + noise[0] if first is None else np.full(n, first)
    second = 1.5 * first + noise[1]
    site, ward = np.array(["AB", "CD"])[dose], rng.choice(["x", "y"], n)
    bed = 10 + 20 * dose + rng.integers(3, size=n)
    return pa.table(
        {
            "age": age,
            "dose": dose == 1,
            "pressure": np.column_stack([first, second]).tolist(),
            "risk": second + 0.5 * noise[2],
            "ticket": [f"{a}-{b}-{c}" for a, b, c in zip(site, ward, bed, strict=True)],
        }
    )


def item(table, name, position):
    return pc.list_element(table[name], position).to_numpy()


def distance(first, second):
    return np.abs(np.asarray(first) - np.asarray(second)).mean()


@pytest.fixture(scope="module")
def model():
    return nc.fit(patients(2000, 0), GRAPH, codecs={"pressure": numbers(), "ticket": tickets()}, seed=0, max_epochs=40)


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_uses_public_names_alone(file):
    nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "nc"}
    assert {name for name in imported if name.startswith("nestcodec")} == {"nestcodec"}
    assert used <= set(nc.__all__)


@pytest.mark.slow
def test_samples_follow_the_truth(model):
    drawn = model.sample(2000, seed=1)
    assert drawn.schema.types == patients(1, 0).schema.types
    first, second, dose = item(drawn, "pressure", 0), item(drawn, "pressure", 1), drawn["dose"].to_numpy()
    assert np.polyfit(dose, first, 1) == pytest.approx([2, 0], abs=0.25)
    assert np.polyfit(first, second, 1) == pytest.approx([1.5, 0], abs=0.15)
    assert pc.mean(pc.is_in(drawn["ticket"], patients(500, 1)["ticket"].unique())).as_py() > 0.95
    assert (pc.starts_with(drawn["ticket"], "CD").to_numpy() == dose).mean() > 0.97


@pytest.mark.slow
def test_scores_are_near_the_true_entropy(model):
    normal = 0.5 * np.log(2 * np.pi * np.e)
    real = patients(2000, 1)
    scores, conditionals = model.log_prob(real, by_field=True), model.core.conditionals(real)
    by_position = conditionals["pressure[0]"].log_prob() + conditionals["pressure[1]"].log_prob()
    np.testing.assert_allclose(by_position, scores["pressure"], atol=1e-3)
    assert -pc.mean(scores["pressure"]).as_py() == pytest.approx(2 * normal, abs=0.1)
    assert -pc.mean(scores["ticket"]).as_py() == pytest.approx(np.log(2 * 3), abs=0.1)


@pytest.mark.slow
def test_do_on_a_position_moves_what_follows_and_given_moves_its_causes_too(model):
    done = model.sample(2000, do={"pressure[0]": 2.1}, seed=1)
    assert set(item(done, "pressure", 0)) == {2.1}
    assert item(done, "pressure", 1).mean() == pytest.approx(3.15, abs=0.2)
    assert pc.mean(done["risk"]).as_py() == pytest.approx(3.15, abs=0.25)
    assert pc.mean(done["dose"]).as_py() == pytest.approx(0.5, abs=0.05)
    seen = model.sample(2000, given={"pressure[0]": 2.1}, seed=1)
    assert pc.mean(seen["dose"]).as_py() == pytest.approx(1 / (1 + np.exp(2 - 2 * 2.1)), abs=0.06)


@pytest.mark.slow
def test_whole_values_can_be_set_and_given(model):
    done = model.sample(1000, do={"pressure": [0.1, 1.1], "ticket": "CD-x-31"}, seed=1)
    assert done["pressure"].to_pylist() == [[0.1, 1.1]] * 1000
    assert set(done["ticket"].to_pylist()) == {"CD-x-31"}
    assert pc.mean(done["dose"]).as_py() == pytest.approx(0.5, abs=0.06)
    assert pc.mean(model.sample(1000, given={"ticket": "CD-x-31"}, seed=1)["dose"]).as_py() > 0.95


@pytest.mark.slow
def test_counterfactuals_match_the_same_people_under_the_intervention(model):
    real, truth = patients(500, 1), patients(500, 1, dose=1)
    guess = model.counterfactual(real, do={"dose": True}, seed=1)
    assert guess["age"] == real["age"]
    assert guess.filter(real["dose"]) == real.filter(real["dose"])
    assert distance(item(guess, "pressure", 0), item(truth, "pressure", 0)) < 0.15
    assert distance(item(guess, "pressure", 1), item(truth, "pressure", 1)) < 0.25
    assert distance(guess["risk"], truth["risk"]) < 0.3
    sites_and_wards = [pc.utf8_slice_codeunits(table["ticket"], 0, 4) for table in (guess, truth)]
    assert pc.mean(pc.equal(*sites_and_wards)).as_py() > 0.9


@pytest.mark.slow
def test_a_counterfactual_on_a_position_keeps_what_does_not_descend(model):
    real, truth = patients(500, 1), patients(500, 1, first=1.0)
    guess = model.counterfactual(real, do={"pressure[0]": 1.0}, seed=1)
    assert guess.drop(["pressure", "risk"]) == real.drop(["pressure", "risk"])
    assert distance(item(guess, "pressure", 1), item(truth, "pressure", 1)) < 0.2
    guess = model.counterfactual(real, do={"pressure[1]": nc.Shift(1.0)}, seed=1)
    np.testing.assert_array_equal(item(guess, "pressure", 0), item(real, "pressure", 0))
    np.testing.assert_allclose(item(guess, "pressure", 1), item(real, "pressure", 1) + 1, atol=1e-5)
    assert distance(guess["risk"], real["risk"].to_numpy() + 1) < 0.25


@pytest.mark.slow
def test_a_saved_model_draws_the_same_and_needs_its_classes(model, tmp_path):
    model.save(tmp_path / "own.model")
    loaded = nc.load(tmp_path / "own.model", codecs=[PairCodec, DelimitedCodec])
    assert loaded.sample(2000, seed=1) == model.sample(2000, seed=1)
    with pytest.raises(nc.NestcodecError, match=r"codecs=\[PairCodec\]"):
        nc.load(tmp_path / "own.model", codecs=[DelimitedCodec])


@pytest.mark.parametrize(
    ("value", "codec", "message"),
    [
        ([1.0, 2.0, 3.0], numbers, "a pair has two items, but 20"),
        (1.0, numbers, "models lists"),
        ("AB-x", tickets, "'AB-x' does not have the form site-ward-bed"),
        ("AB-x-007", tickets, "plain integer as its bed"),
        (1.0, tickets, "models strings"),
    ],
)
def test_bad_data_is_refused_by_name(value, codec, message):
    with pytest.raises(nc.NestcodecError, match=f"Field 'odd': .*{message}"):
        nc.fit({"odd": [value] * 20}, codecs={"odd": codec()}, max_epochs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"do": {"pressure[2]": 1.0}}, "'pressure': its lists have only 2 positions"),
        ({"do": {"pressure": [1.0]}}, "'pressure': a pair has two items"),
        ({"do": {"ticket": "AB"}}, "'ticket': 'AB' does not have the form"),
        ({"given": {"ticket": {"AB-x-10", "CD-y-30"}}}, "'ticket': .* no set of whole values"),
    ],
)
def test_bad_queries_are_refused_by_name(model, query, message):
    with pytest.raises(nc.NestcodecError, match=message):
        model.sample(5, **query)


@pytest.mark.slow
@pytest.mark.parametrize(
    "codec",
    [
        numbers(),
        tickets(),
        PairCodec(visit(), nc.OptionalCodec(tickets())),
        nc.CausalStructCodec({"pair": numbers(), "ticket": tickets()}, [("pair", "ticket")]),
        nc.ListCodec(nc.OptionalCodec(numbers())),
    ],
    ids=["pair", "delimited", "around", "inside", "in a list"],
)
def test_the_laws_hold(codec):
    nc.testing.check_codec(codec)


def two_visits(n, seed, drugs=(None, None)):
    rng, visits, level = np.random.default_rng(seed), [], 0.0
    for fixed in drugs:
        drug, error, noise = rng.standard_normal((3, n))
        drug = drug if fixed is None else np.full(n, fixed)
        level = level + drug + 0.5 * error
        visits.append(pa.table({"drug": drug, "level": level, "noise": noise}).to_pylist())
    return pa.table({"visits": list(map(list, zip(*visits, strict=True)))})


def field(table, position, name):
    return pc.struct_field(pc.list_element(table["visits"], position), name).to_numpy()


@pytest.mark.slow
def test_a_pair_of_causal_structs_follows_their_graphs(tmp_path):
    codecs = {"visits": PairCodec(visit(), visit())}
    nc.fit(two_visits(2000, 0), ["visits"], codecs=codecs, seed=0, max_epochs=40).save(tmp_path / "own.model")
    model, real = nc.load(tmp_path / "own.model", codecs=[PairCodec]), two_visits(500, 1)
    for position, drugs in enumerate([(0.5, None), (None, 0.5)]):
        guess = model.counterfactual(real, do={f"visits[{position}].drug": 0.5}, seed=1)
        kept = [(position, "noise"), *[(0, "drug"), (0, "level")] * position]
        for place in kept:
            np.testing.assert_array_equal(field(guess, *place), field(real, *place))
        assert distance(field(guess, 1, "level"), field(two_visits(500, 1, drugs), 1, "level")) < 0.2
    drawn = model.sample(2000, do={"visits.drug": 0.5}, seed=1)
    assert [field(drawn, position, "level").mean() for position in (0, 1)] == pytest.approx([0.5, 1], abs=0.15)


@pytest.mark.slow
def test_they_nest_in_a_list_and_in_each_other_with_nulls(tmp_path):
    rng = np.random.default_rng(0)

    def stay():
        pair = [rng.choice(["AB-x-10", "CD-y-30"]), None if rng.random() < 0.3 else "EF-z-50"]
        return {"tickets": None if rng.random() < 0.2 else pair, "days": rng.random()}

    real = pa.table({"stays": [[stay() for _ in range(rng.integers(4))] for _ in range(600)], "age": rng.random(600)})
    codecs = {"stays.tickets": PairCodec(tickets(), tickets())}
    graph = [("stays.tickets", "stays.days"), "age"]
    nc.fit(real, graph, codecs=codecs, seed=0, max_epochs=30).save(tmp_path / "own.model")
    model = nc.load(tmp_path / "own.model", codecs=[PairCodec, DelimitedCodec])

    def pairs(table):
        return pc.struct_field(pc.list_flatten(table["stays"]), "tickets")

    drawn = pairs(model.sample(1000, seed=1))
    first, second = (pc.list_element(drawn.drop_null(), position) for position in (0, 1))
    assert drawn.null_count / len(drawn) == pytest.approx(0.2, abs=0.06)
    assert (first.null_count, second.null_count / len(second)) == pytest.approx((0, 0.3), abs=0.07)
    assert set(second.drop_null().to_pylist()) == {"EF-z-50"}
    assert np.isfinite(model.log_prob(real)).all()
    assert model.counterfactual(real, do={"age": 0.5}, seed=1)["stays"] == real["stays"]


@pytest.mark.slow
def test_a_wrapper_with_no_binding_acts_as_its_child(tmp_path):
    rng = np.random.default_rng(0)
    dose = rng.standard_normal(400)
    real = pa.table(
        {
            "list": [None if n == 3 else rng.standard_normal(n).tolist() for n in rng.integers(4, size=400)],
            "struct": pa.table(
                {"drug": dose, "level": dose + rng.standard_normal(400), "noise": dose[::-1]}
            ).to_pylist(),
            "string": rng.choice(["yes", "no"], 400),
        }
    )
    inner = {"list": nc.ListCodec(nc.NumericalCodec()), "struct": visit(), "string": nc.text_codec()}
    codecs = {name: Wrap(codec) for name, codec in inner.items()}
    nc.fit(real, list(inner), codecs=codecs, seed=0, max_epochs=3).save(tmp_path / "own.model")
    model = nc.load(tmp_path / "own.model", codecs=[Wrap])
    drawn = model.sample(400, do={"list[0]": 0.1}, seed=1)
    assert drawn.schema.types == real.schema.types
    assert {items[0] for items in drawn["list"].to_pylist() if items} == {0.1}
    assert drawn["list"].null_count == pytest.approx(100, abs=40)
    assert pc.mean(pc.is_in(drawn["string"], pa.array(["yes", "no"]))).as_py() > 0.95
    guess = model.counterfactual(real, do={"struct.drug": 0.1}, seed=1).flatten()
    kept = ["list", "struct.noise", "string"]
    assert guess.select(kept) == real.flatten().select(kept)
    assert set(guess["struct.drug"].to_pylist()) == {0.1}
    assert "struct.level" in model.log_prob(real, by_field=True).column_names


@dataclass(frozen=True, eq=False, repr=False)
class WordCodec(PoissonCodec):
    pass


@nc.binds(WordCodec)
@dataclass(frozen=True, eq=False)
class WordBinding(nc.LeafBinding):
    """A word is its place among the frequent words."""

    words: pa.Array

    @classmethod
    def fit(cls, codec, statistics):
        words = statistics.frequencies(most=10).labels
        return cls(statistics.path, statistics.type, WordCodec(most=len(words)), words)

    def encode(self, array, rng=None):
        return pc.index_in(array, self.words).fill_null(0).to_numpy().astype(np.float32)

    def to_arrow(self, value, rendering):
        return self.words.take(value.astype(int))


@pytest.mark.slow
def test_a_leaf_binding_saves_what_it_learns_from_the_statistics(tmp_path):
    real = {"word": ["one"] * 50 + ["two"] * 50 + ["secret"] + [None] * 20}
    nc.fit(real, codecs={"word": WordCodec()}, seed=0, max_epochs=2).save(tmp_path / "own.model")
    drawn = nc.load(tmp_path / "own.model", codecs=[WordCodec]).sample(200, seed=0)
    assert set(drawn["word"].to_pylist()) == {"one", "two", None}
