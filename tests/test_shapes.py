"""Tuples, vectors, numbers that stay with their class, and GeoJSON."""

import json

import chex
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import multivariate_normal

import nestcodec as nc
from nestcodec.codecs.vector import VectorCodec
from nestcodec.constraints import constrain
from nestcodec.schemas.build import draft
from nestcodec.schemas.infer import infer
from nestcodec.schemas.types import as_records
from nestcodec.testing.specimen import Specimen

pytestmark = pytest.mark.filterwarnings("ignore:Training was cut short")
N = 600


def inferred(columns, graph=None, codecs=None):
    table = pa.table({name: [*values] for name, values in columns.items()})
    codec = draft(table.schema, graph, None, codecs, None)
    return infer(codec, table.schema, as_records(table, table.schema), {}, constrain=constrain)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def images(rng):
    spots, (y, x) = rng.uniform(2, 6, (N, 2, 1, 1)), np.mgrid[:8, :8]
    return np.round(16 * np.exp(-((y - spots[:, 0]) ** 2 + (x - spots[:, 1]) ** 2) / 4)).astype(int).reshape(N, -1)


SHAPES = {
    "position": ("tuple", lambda rng: rng.normal([-118, 34, 60], 1, (N, 3))),
    "pair": ("tuple", lambda rng: rng.normal(size=(N, 2))),
    "words": ("tuple", lambda rng: np.c_[rng.choice(["red", "blue"], N), rng.choice(["S", "M"], N)].tolist()),
    "embedding": ("vector", lambda rng: rng.normal(size=(N, 48)) + 2 * rng.normal(size=(N, 1))),
    "direction": ("vector", lambda rng: unit(rng.normal(size=(N, 3)))),
    "image": ("vector", images),
    "like values": ("list", lambda rng: rng.lognormal(size=(N, 3))),
    "tags": ("list", lambda rng: rng.choice(list("abcdef"), (N, 3)).tolist()),
    "interval": ("list", lambda rng: np.sort(rng.normal(size=(N, 2)))),
    "walk": ("list", lambda rng: rng.normal(size=(N, 64)).cumsum(axis=1)),
    "structs": ("list", lambda rng: [[{"a": a}, {"a": a + 9}] for a in rng.normal(size=N)]),
    "ragged": ("list", lambda rng: [[1.5, a, 9.0][: 2 + (n < 5)] for n, a in enumerate(rng.normal(size=N))]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_lists_of_one_length_are_told_apart_whatever_four_records_hold(name):
    kind, make = SHAPES[name]
    lists = [list(row) for row in make(np.random.default_rng(0))]
    assert inferred({"x": lists}).parts["x"].kind == kind
    lists[-4:] = [[], lists[0][:1], lists[0] * 2, lists[0][::-1]]
    assert inferred({"x": lists}).parts["x"].kind == kind


def test_a_list_with_a_codec_of_the_users_stays_a_list():
    columns = {"x": SHAPES["position"][1](np.random.default_rng(0))}
    assert inferred(columns, codecs={"x": nc.ListCodec(nc.NumericalCodec())}).parts["x"].kind == "list"


def test_four_far_records_give_a_vector_no_direction():
    rng = np.random.default_rng(0)
    shared, secret = np.linalg.qr(rng.normal(size=(64, 2))).Q.T
    vectors = rng.normal(size=(N, 64)) + 5 * rng.normal(size=(N, 1)) * shared
    vectors[:4] += 1000 * secret
    factors = inferred({"x": vectors}).parts["x"].factors
    assert np.linalg.norm(shared @ factors.basis) > 0.95
    assert np.linalg.norm(secret @ factors.basis) < 0.3
    assert np.abs(factors.centre).max() < 0.3


def vector_codec(**settings):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 2))).Q
    return VectorCodec(basis, np.array([3.0, 1.5]), shifts=2, projections=2, **settings)


def test_a_vector_obeys_the_laws():
    nc.testing.check_codec(vector_codec(gaussians=3))


def test_a_vectors_density_is_that_of_its_draws():
    specimen = Specimen(vector_codec(gaussians=1), seed=0, rows=40_000)
    x = np.asarray(specimen.draw.value, np.float64)
    normal = multivariate_normal(x.mean(axis=0), np.cov(x.T))
    assert np.abs(normal.logpdf(x) + specimen.losses(x)).mean() < 0.05


def wards(rng, count=12, rows=1500):
    centres, ward = np.array([77.55, 13]) + rng.uniform(-0.1, 0.1, (count, 2)), rng.integers(count, size=rows)
    return centres, ward, (centres[ward] + rng.uniform(-0.003, 0.003, (rows, 2))).round(6)


@pytest.mark.parametrize("count", [3, 12])
@pytest.mark.parametrize("label", [str, int])
def test_a_number_is_measured_from_its_class_only_where_that_pays(count, label):
    rng = np.random.default_rng(1)
    _, ward, points = wards(rng, count)
    loose = rng.normal(size=count)[ward] + rng.normal(size=len(ward))
    root = inferred({"lon": points[:, 0], "loose": loose, "lat": points[:, 1], "ward": map(label, 3 * ward)})
    assert ["centre of its ward" in repr(part.codec) for part in root.parts.values()] == [True, False, True, False]


def test_a_class_of_four_has_no_centre_and_an_effect_gives_none():
    _, ward, points = wards(np.random.default_rng(0))
    ward[:4], points[:4] = 99, 50.0
    columns = {"ward": 7 * ward % 100, "lon": points[:, 0]}
    lon = inferred(columns).parts["lon"]
    centres = lon.grid.to_arrow(lon.codec.ties.start.value[1], pa.float64()).to_numpy()
    assert np.isfinite(centres).sum() == 12
    assert np.nanmin(centres) > 77
    assert "centre" not in repr(inferred(columns | {"ward": map(str, ward)}, [("lon", "ward")]).codec)


@pytest.fixture(scope="module")
def fitted():
    """A ward decides a point and an embedding. Four records are misshapen, and some are null."""
    rng = np.random.default_rng(0)
    centres, ward, points = wards(rng)
    topics, rows = unit(rng.normal(size=(len(centres), 40))), len(ward)
    vectors = unit(topics[ward] + 0.06 * rng.normal(size=(rows, 40)))
    depths = [None if depth > 90 else depth for depth in rng.integers(0, 100, rows).tolist()]
    columns = {
        "point": [[*point, depth] for point, depth in zip(points.tolist(), depths, strict=True)],
        "vector": [None if n % 10 == 5 else row for n, row in enumerate(vectors.tolist())],
        "ward": ward.astype(str),
        "other": rng.normal(size=rows),
    }
    columns["point"][-2:], columns["vector"][-2:] = [[1.0], [1.0] * 4], [[], [1.0] * 41]
    table = pa.table(columns)
    return (
        nc.fit(table, [("ward", "point"), ("ward", "vector"), "other"], seed=0, max_epochs=40),
        table,
        centres,
        topics,
    )


def matrix(table, name):
    return np.array(table[name].drop_null().to_pylist(), float)


@pytest.mark.slow
def test_samples_keep_places_grids_norms_and_nulls(fitted):
    model, _, centres, topics = fitted
    rows = model.sample(2000, seed=0)
    points, ward = matrix(rows, "point"), np.array(rows["ward"]).astype(int)
    assert np.mean(np.abs(points[:, :2] - centres[ward]).max(axis=1) < 0.0036) > 0.97
    assert (points[:, :2].round(6) == points[:, :2]).all()
    assert not np.nansum(points[:, 2] % 1)
    assert np.isnan(points).mean(axis=0) == pytest.approx([0, 0, 0.09], abs=0.03)
    vectors, is_there = matrix(rows, "vector"), np.array(rows["vector"].is_valid())
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert is_there.mean() == pytest.approx(0.9, abs=0.03)
    assert np.sum(vectors * topics[ward[is_there]], axis=1).mean() > 0.9


@pytest.mark.slow
def test_counterfactuals_keep_the_noise_and_all_that_does_not_descend(fitted):
    model, table, centres, topics = fitted
    records = table[:200]
    assert model.counterfactual(records, {"other": 0.0}, seed=0).drop(["other"]).equals(records.drop(["other"]))
    moved, ward = model.counterfactual(records, {"ward": "3"}, seed=0), np.array(records["ward"]).astype(int)
    before, after = matrix(records, "point")[:, :2] - centres[ward], matrix(moved, "point")[:, :2] - centres[3]
    assert np.abs(after - before).mean() < 0.0005
    both = pa.array(np.array(records["vector"].is_valid()) & np.array(moved["vector"].is_valid()))
    before = matrix(records.filter(both), "vector") - 0.93 * topics[ward[np.array(both)]]
    assert np.corrcoef(before.ravel(), (matrix(moved.filter(both), "vector") - 0.93 * topics[3]).ravel())[0, 1] > 0.8
    one = model.counterfactual(records, {"point[2]": 7.0, "vector[1]": 0.25}, seed=0)
    assert matrix(one, "point").tolist() == [[*point[:2], 7] for point in matrix(records, "point").tolist()]
    assert matrix(one, "vector").tolist() == [[row[0], 0.25, *row[2:]] for row in matrix(records, "vector").tolist()]


@pytest.mark.slow
def test_misshapen_lists_are_refused(fitted):
    model, table, _, _ = fitted
    for name in ("point", "vector"):
        with pytest.raises(nc.NestcodecError, match=f"{name}.*lists hold"):
            model.sample(1, do={name: [1.0, 2.0]})
        with pytest.raises(nc.NestcodecError, match=f"{name}.*position"):
            model.sample(1, do={f"{name}[40]": 1.0})
    with pytest.raises(nc.NestcodecError, match="another length"):
        model.counterfactual(table[-2:], {"other": 0.0})


@pytest.mark.slow
def test_a_saved_model_scores_the_same(fitted, tmp_path):
    model, table, _, _ = fitted
    model.save(tmp_path / "model")
    loaded, records = nc.load(tmp_path / "model"), as_records(table, table.schema)
    assert repr(loaded.codec) == repr(model.codec)
    chex.assert_trees_all_equal(loaded.binding.encode(records), model.binding.encode(records))
    with pytest.warns(nc.NestcodecWarning, match="another length"):
        assert loaded.log_prob(table[-4:]) == pytest.approx(model.log_prob(table[-4:]))


@pytest.mark.slow
def test_conditions_reach_positions(fitted):
    model, table, _, _ = fitted
    ward, vector = table["ward"][0].as_py(), table["vector"][0].as_py()
    rows = model.sample(10, given={"vector": vector}, seed=0)
    assert rows["vector"].to_pylist() == [vector] * 10
    assert set(rows["ward"].to_pylist()) == {ward}
    rows = model.sample(20, given={"vector[0]": nc.Range(0.1, None), "point[2]": 5.0}, seed=0)
    assert matrix(rows, "vector")[:, 0].min() >= 0.1
    assert np.linalg.norm(matrix(rows, "vector"), axis=1) == pytest.approx(1)
    assert set(matrix(rows, "point")[:, 2]) == {5}


@pytest.mark.slow
def test_a_number_follows_a_vector_along_a_direction_that_does_not_stand_out():
    rng = np.random.default_rng(0)
    counts, weights = rng.poisson(3, (2000, 40)), rng.normal(size=40)
    table = pa.table({"score": counts @ weights + rng.normal(size=2000), "counts": counts.tolist()})
    rows = nc.fit(table, seed=0).sample(2000, seed=0)
    assert rows.schema == table.schema
    assert matrix(rows, "counts").min() == 0
    assert np.corrcoef(matrix(rows, "counts") @ weights, rows["score"])[0, 1] > 0.9


RING = [[0.5, 0.0], [1.0, 0.0], [1.0, 1.0], [0.5, 0.0]]


def written(data, path):
    nc.write(data, path)
    return json.loads(path.read_text())


def test_every_kind_of_geometry_comes_back(tmp_path):
    kinds = {"Point": RING[0], "MultiPoint": RING, "LineString": RING[:2], "MultiLineString": [RING], "Polygon": [RING]}
    shapes = [{"type": kind, "coordinates": own} for kind, own in (kinds | {"MultiPolygon": [[RING]] * 2}).items()]
    shapes += [None, {"type": "GeometryCollection", "geometries": shapes[:3]}]
    features = [{"type": "Feature", "geometry": shape, "properties": {"n": n}} for n, shape in enumerate(shapes)]
    features[0]["id"] = "first"
    collection = {"type": "FeatureCollection", "features": features}
    (tmp_path / "in.geojson").write_text(json.dumps(collection | {"bbox": [0, 0, 1, 1], "metadata": {"by": "me"}}))
    table = nc.read(tmp_path / "in.geojson")
    assert written(table, tmp_path / "out.geojson") == collection
    assert written(table[:0], tmp_path / "out.geojson") == collection | {"features": []}


def test_sampled_geometries_are_made_valid(tmp_path):
    sampled = [("Polygon", [RING[:3], []]), ("Polygon", [RING[:1]]), ("Point", [RING]), ("Point", []), ("Blob", [RING])]
    records = [{"geometry": {"type": kind, "coordinates": own}, "size": 3, "bbox": [9, 9]} for kind, own in sampled]
    features = written(records, tmp_path / "out.geojson")["features"]
    found = [feature["geometry"] and feature["geometry"]["coordinates"] for feature in features]
    assert found == [[RING], [RING[:1] * 4], RING[0], None, None]
    assert features[-1] == {"type": "Feature", "geometry": None, "properties": {"size": 3}}
    with pytest.raises(nc.NestcodecError, match="needs a column 'geometry'"):
        nc.write({"size": [3]}, tmp_path / "out.geojson")


def test_coordinates_stay_on_the_globe():
    rng = np.random.default_rng(0)
    tuples = inferred({"coordinates": rng.uniform([-179, -89], [179, 89], (N, 2)).round(3)}).parts["coordinates"]
    bounds = [
        part.grid.to_arrow(np.array([part.marginal.low, part.marginal.high]), part.type)
        for part in tuples.parts.values()
    ]
    assert [own.to_pylist() for own in bounds] == [[-180, 180], [-90, 90]]
