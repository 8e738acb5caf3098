"""What a fit stores where people have several rows, what identifies them, and what takes the place of rare values."""

import sqlite3
import string
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import nestcodec as nc
from nestcodec.privacy.identifiers import key_kind, personal_kind
from nestcodec.schemas.build import draft
from nestcodec.schemas.infer import declared_in, infer
from nestcodec.schemas.stand_ins import stand_in_values
from nestcodec.schemas.statistics import Declared
from nestcodec.schemas.statistics.people import survey
from nestcodec.schemas.types import as_records
from nestcodec.training.corpus import open_corpus

pytestmark = pytest.mark.filterwarnings("ignore:The data has several rows")
PEOPLE = 120


def words(rng, count, length=8):
    return np.array(["".join(rng.choice(list(string.ascii_lowercase), length)) for _ in range(count)])


def inferred(columns, public=(), codecs=None):
    table = pa.table(columns)
    codec = draft(table.schema, None, None, codecs, None)
    declared = declared_in(codec, frozenset((name,) for name in public), None)
    return infer(codec, table.schema, as_records(table, table.schema), {}, declared)


def counted_by(columns):
    table = pa.table(columns)
    people = survey(as_records(table, table.schema), (), Declared()).people
    return people and (people.path[0], people.distinct)


def stand_ins(columns, name="x", **options):
    leaf = inferred(columns, **options).parts[name].content
    return stand_in_values(leaf.stand_ins, np.arange(leaf.codec.stand_ins), leaf.labels.type, 0).to_pylist()


def mostly_rare(values):
    """Make the first three values frequent."""
    return values[:3] * 50 + values[3:]


def stored(root, *path):
    """Give the values that the model holds of a field."""
    leaf = next(binding.leaf for binding in root.walk() if binding.path == path and binding.leaf is not None)
    return set(getattr(leaf, "labels", getattr(leaf, "atoms", pa.nulls(0))).to_pylist())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def who(rng):
    return rng.permutation(np.repeat(np.arange(PEOPLE), rng.integers(5, 12, PEOPLE)))


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("c1", "{w}.{n}@post.example", "e-mail"),
        ("c1", "+44 20 7946 {n:04}", "phone"),
        ("c1", "(415) 555-{n:04}", "phone"),
        ("mobile_no", "0770090{n:04}", "phone"),
        ("c1", "{n} {W} Avenue", "address"),
        ("c1", "{W}straße {n}", "address"),
        ("ShipAddress1", "{W} {W}", "address"),
        ("c1", "078-05-{n:04}", "account"),
        ("c1", "Maria {W}", "name"),
        ("c1", "{W}, Mrs. {W}", "name"),
        ("name", "{W} {W}", "name"),
        ("nameLast", "{W}", "name"),
        ("patient_name", "{w}", "name"),
        ("nom_client", "{w}", "name"),
        ("Фамилия", "{W}", "name"),
        ("c1", "José {W}", "name"),
        ("c1", "{W} Петровна {W}", "name"),
        ("c1", "{W} {n}\n10{n:03} {W}", "address"),
        ("c1", "{n} drive was stolen, and " + "it held much that was private; " * 4, None),
        ("c1", "Christian ({W})", None),
        ("StreetName", "Martin {W} Drive", None),
        ("product_name", "{W} {W}", None),
        ("name", "{W} Ltd", None),
        ("city", "David {W}", None),
        ("job", "{W} {W}", None),
        ("address_type", "{w}", None),
        ("c1", "2021-03-{n:02}", None),
        ("c1", "{n}-{n}", None),
        ("version", "1.2.{n}.0", None),
    ],
)
def test_identifiers_are_known_by_their_form_or_their_name(name, value, kind, rng):
    values = [value.format(n=n, w=word, W=word.title()) for n, word in enumerate(words(rng, 30), 1)]
    assert personal_kind(name, pa.array([*values, None, "unknown"])) == kind


def test_a_few_known_forms_speak_for_a_column_of_like_values(rng):
    given = ["Anna", "Jan", "Marco", "Eva", *np.char.title(words(rng, 46))]
    names = [f"{first} {last.title()}" for first, last in zip(given, words(rng, 50), strict=True)]
    phones = [f"+81 80 1234 {n:04}" if n < 10 else f"080-1234-{n:04}" for n in range(50)]
    assert [personal_kind("c1", pa.array(values)) for values in (names, names[3:], phones, phones[10:])] == [
        *("name", None),
        *("phone", None),
    ]


def test_keys_are_known_by_their_name():
    names = ["customerID", "userid", "Patient No", "USUBJID", "pid", "order_id", "teamID", "week_no", "paid", "age"]
    assert [key_kind(name, pa.array(np.arange(600) % 60)) for name in names] == [
        *["person"] * 4,
        *["other"] * 2,
        *[None] * 4,
    ]


@pytest.mark.parametrize("key", ["customer_id", "pid", "k"])
@pytest.mark.parametrize("spell", [np.asarray, lambda numbers: np.char.add("K", numbers.astype(str))])
def test_what_follows_from_a_repeated_key_is_counted_by_that_key(key, spell, rng, who):
    employer, salary = words(rng, PEOPLE), rng.integers(20_000, 90_000, PEOPLE)
    plan, diagnosis = rng.choice(["free", "paid", "trial"], PEOPLE), rng.choice(["cold", "flu"], len(who))
    diagnosis = np.where(who == 7, "secret", diagnosis)
    columns = {key: spell(who), "employer": employer[who], "salary": salary[who], "plan": plan[who], "ill": diagnosis}
    root = inferred(columns)
    assert stored(root, key) == stored(root, "employer") == stored(root, "salary") == set()
    assert (stored(root, "plan"), stored(root, "ill")) == ({"free", "paid", "trial"}, {"cold", "flu"})


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.decimal128(22), pa.decimal128(10)], ids=str)
def test_whole_numbers_of_any_type_are_keys(kind, who):
    keys = pa.array(who + 1000.0 if pa.types.is_decimal(kind) else np.where(who, who + 1000, np.nan)).cast(kind)
    assert stored(inferred({"customer_id": keys}), "customer_id") == set()
    fresh = stand_ins({"customer_id": keys}, "customer_id")
    assert (len(set(fresh)), set(fresh) & set(keys.to_pylist())) == (100, set())


@pytest.mark.parametrize(
    ("key", "people", "rows", "attributes"),
    [
        ("nr", 300, 8, {"school": 13, "b": 3}),
        ("k", 12, 300, {"sex": 2}),
        ("k", 25, 300, {"a": 10**5, "b": 3}),
        ("patient", 8, 300, {"a": 10**5}),
    ],
)
def test_a_panel_is_known_by_what_is_constant_within_it(key, people, rows, attributes, rng):
    who = np.repeat(np.arange(people), rows)
    columns = {key: who * 7 + 3} | {name: rng.integers(n, size=people)[who] for name, n in attributes.items()}
    root = inferred(columns | {"y": rng.normal(size=len(who))})
    for name in (key, *(name for name, n in attributes.items() if n > people)):
        assert stored(root, name) == set(), name


def test_a_name_without_a_space_is_a_key():
    names = [family + given for family in "王李张" for given in ("伟", "秀英", "芳", "建华", "敏")]
    assert counted_by({"c1": names * 10}) == ("c1", 15)


def test_people_numbered_within_sites_are_told_apart(rng):
    who = np.repeat(np.arange(120), 10)
    columns = {"site": who // 6, "patient_no": who % 6, "pay": rng.integers(10**5, size=120)[who] / 100}
    assert counted_by(columns) == ("patient_no", 120)
    assert stored(inferred(columns), "pay") == set()


def test_the_key_that_counts_is_the_persons_own(rng):
    who, visit = np.repeat(np.arange(200), 18), np.arange(3600) // 3
    traits = {"days": rng.integers(900, size=200)[who], "sex": rng.integers(2, size=200)[who]}
    assert counted_by({**traits, "v": visit, "id": who}) == ("id", 200)


def test_quantities_dates_and_things_are_no_keys(rng):
    n = 1500
    product, day, gaps = rng.integers(80, size=n), rng.integers(200, size=n), np.arange(n) < 300
    area = np.minimum(rng.geometric(0.12, n), 30) - 1
    dates = np.datetime64("2020-01-01") + day.astype("m8[D]")
    tables = {
        "product": {"product": words(rng, 80)[product], "price": rng.permutation(9000)[product]},
        "abbreviation": {"state.abb": words(rng, 80, 3)[product], "pop": rng.permutation(9000)[product] / 7},
        "date": {"when": dates.astype(str), "rate": rng.normal(size=200)[day]},
        "nulls": {name: pa.array(rng.permutation(n), mask=gaps) for name in ("population", "births")},
        "count": {"doctor": rng.geometric(0.35, n) - 1},
        "weight": {"w": rng.permutation(9000)[day], "sex": (day % 2 == 0) ^ (rng.random(n) < 0.035)},
        "area": {"a": area, "tax": rng.normal(size=30)[area], "price": rng.normal(size=30)[area]},
        "height": {"father": rng.integers(160, 195, n)},
    }
    assert {name: counted_by(columns) for name, columns in tables.items()} == dict.fromkeys(tables)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ", "%H:%M"])
def test_stand_ins_for_dates_and_times_in_text_are_valid(spelling, rng):
    real = [(datetime(2020, 1, 1) + timedelta(days)).strftime(spelling) for days in rng.uniform(0, 700, 60)]
    ours = stand_ins({"x": mostly_rare(real)}, codecs={"x": "category"})
    assert (len(ours), set(ours) & set(real)) == (50, set())
    assert {datetime.strptime(text, spelling).year for text in ours} <= {1900, 2020, 2021}


def test_stand_ins_keep_the_form_of_hashes_and_the_room_of_a_type(rng):
    hashes = stand_ins({"x": mostly_rare([rng.bytes(8).hex() for _ in range(30)])})
    assert {len(bytes.fromhex(text)) for text in hashes} == {8}
    fixed = pa.array(mostly_rare([bytes([k]) for k in range(250)]), pa.binary(1))
    assert sorted(stand_ins({"x": fixed})) == [bytes([k]) for k in range(250, 256)]
    highest = pa.array(mostly_rare(list(range(127, 100, -1))), pa.int8())
    assert max(stand_ins({"x": highest}, codecs={"x": "category"})) < 100


@pytest.mark.parametrize("spell", [int, "room {}".format])
def test_what_stand_ins_leave_out_does_not_show_a_real_value(spell):
    def ours(secret):
        return stand_ins(
            {"x": mostly_rare([spell(k) for k in (1, 2, 3, 4, 5, 6, 7, secret)])}, codecs={"x": "category"}
        )

    assert ours(8) == ours(9)


def test_a_word_in_all_of_one_persons_texts_is_not_kept(rng, who):
    notes = np.where(who < 2, np.char.add("Kowalczyk ", words(rng, len(who))), "fine")
    notes[[np.flatnonzero(who == k)[0] for k in range(2, 6)]] = words(rng, 4)
    assert "Kowalczyk" not in "".join(stand_ins({"customer_id": who, "x": notes}))


def test_keys_count_inside_structs_and_lists_and_beside_each_other(rng, who):
    home, doctor = words(rng, PEOPLE), rng.integers(6, size=len(who))
    customer = pa.StructArray.from_arrays([who.astype(float), home[who]], ["customer_id", "home"])
    visits = [[{"doctor_id": k, "room": "abcdef"[k], "mail": f"d{k}@ward.example", "day": "mon"}] for k in doctor]
    root = inferred({"order_id": np.arange(len(who)), "customer": customer, "visits": visits})
    for path in (("customer", "customer_id"), ("customer", "home"), ("visits", "room"), ("visits", "mail")):
        assert stored(root, *path) == set()
    assert stored(root, "visits", "day") == {"mon"}


def test_an_identifier_is_never_stored_however_many_hold_it(rng):
    helpdesk = np.where(np.arange(900) < 30, "write to ada@mail.example", rng.choice(["fine", "late"], 900))
    root = inferred(
        {
            "id": np.arange(900),
            "first_name": rng.choice(["John", "Mary", "unknown"], 900),
            "phone": rng.choice([4155550101, 4155550102], 900),
            "note": helpdesk,
        }
    )
    assert [stored(root, name) for name in ("first_name", "phone", "note")] == [{"unknown"}, set(), {"fine", "late"}]


def test_ordinary_categories_keep_all_their_values(rng):
    code, n = rng.integers(60, size=6000), 6000
    columns = {
        "patient_id": np.arange(n),
        "doctor_id": rng.integers(12, size=n),
        "hospital_id": code % 25,
        "product_id": code,
        "label": words(rng, 60)[code],
        "abbreviation": words(rng, 60, 3)[code],
        "colour": rng.choice(["red", "green", *["blue"] * 300], n),
    }
    root = inferred(columns)
    for name in ("label", "abbreviation", "colour"):
        assert stored(root, name) == set(columns[name].tolist()), name
    assert isinstance(root.codec.fields["product_id"], nc.NumericalCodec)
    assert root.codec.fields["hospital_id"].note == "steps of 1, from 0, up to 24"


def test_a_public_field_keeps_its_rarest_values_and_releases_no_other(rng, who):
    town, pay, mail = (
        words(rng, PEOPLE)[who],
        rng.integers(10**6, size=PEOPLE)[who],
        np.char.add(words(rng, 3), "@x.org"),
    )
    columns = {"customer_id": who, "town": town, "pay": pay, "desk": mail[who % 3], "fee": np.minimum(who, 1) * 7 + 2}
    root = inferred(columns, public=["customer_id", "town", "desk", "fee"])
    for name in ("customer_id", "town", "desk", "fee"):
        assert stored(root, name) == set(columns[name].tolist()), name
    assert stored(root, "pay") == set()


def test_a_few_odd_rows_get_no_stand_ins(rng):
    root = inferred({"sex": [*rng.choice(["male", "female"], 500), "mle", "fmale", "fmale"]})
    assert root.released_labels()[("sex",)].to_pylist() == ["female", "male"]
    assert "rare" not in str(root.codec)


def test_held_out_records_are_of_other_people(rng, who):
    table = pa.table({"user_id": who, "x": rng.normal(size=len(who))})
    with open_corpus(ds.dataset(table), table.schema, None, 0, Declared()) as corpus:
        training, held_out = (
            set(part.field("user_id").to_pylist()) for part in (corpus.shards[0](), corpus.validation)
        )
    assert (training & held_out, len(held_out)) == (set(), pytest.approx(PEOPLE / 10, abs=3))


def test_a_sample_and_its_model_hold_no_one_and_frequent_values_keep_their_share(rng, who, tmp_path):
    country = np.where(
        np.arange(PEOPLE) < 60, np.array(["Peru", "Chad"])[np.arange(PEOPLE) % 2], np.char.title(words(rng, PEOPLE))
    )
    people = pd.DataFrame(
        {
            "customer_id": np.arange(PEOPLE) + 1000,
            "mail": np.char.add(words(rng, PEOPLE), "@mail.example"),
            "phone": [f"+1 555 {number}" for number in rng.integers(10**6, 10**7, PEOPLE)],
            "address": [f"{k + 1} {word.title()} Road" for k, word in enumerate(words(rng, PEOPLE))],
            "country": pd.Categorical(country),
            "zip": np.where(np.arange(PEOPLE) < 60, 10001, rng.integers(20000, 90000, PEOPLE)),
        }
    )
    real = people.iloc[who].reset_index(drop=True)
    with pytest.warns(nc.NestcodecWarning, match="subject='customer_id'.*'mail', 'phone', 'address'"):
        nc.fit(real, seed=0, codecs={"zip": "category"}).save(tmp_path / "model")
    model, content = nc.load(tmp_path / "model"), (tmp_path / "model").read_bytes()
    ours = model.sample(20_000, seed=0).to_pandas()
    for name in people:
        secrets = set(people[name]) - {"Peru", "Chad", 10001}
        assert not secrets & set(ours[name]), name
        assert not any(secret.encode() in content for secret in secrets if isinstance(secret, str)), name
    for name, value in (("country", "Peru"), ("zip", 10001)):
        assert (ours[name] == value).mean() == pytest.approx((real[name] == value).mean(), abs=0.04)
    assert ours["mail"].str.fullmatch(r"[a-z.]+\d+@example\.(com|org|net)").all()
    assert ours["phone"].str.fullmatch(r"\+\d \d{3} \d{7}").all()
    assert ours["address"].str.fullmatch(r"\d+ [A-Z][a-z]+ Road").all()
    assert 50 <= ours["country"].nunique() <= 62
    shards = (model.sample_batches(20_000, seed=0, shard=(part, 2)).read_all() for part in range(2))
    assert pa.concat_tables(shards)["mail"].to_pylist() == ours["mail"].tolist()


@pytest.mark.slow
def test_a_counterfactual_keeps_a_rare_value_or_takes_a_stand_in(rng):
    abroad = rng.random(3000) < 0.5
    country = np.where(rng.random(3000) < 0.05 + 0.15 * abroad, words(rng, 400)[rng.integers(400, size=3000)], "home")
    real = pa.table({"abroad": abroad, "country": country, "mail": np.char.add(words(rng, 3000), "@mail.example")})
    model = nc.fit(real, [("abroad", "country")], seed=0)
    ours = model.counterfactual(real, {"abroad": True}, seed=0)
    moved = ours["country"].to_numpy() != country
    assert ours["mail"].equals(real["mail"])
    assert set(country[moved]) == {"home"}
    assert not set(ours["country"].filter(moved).to_pylist()) & set(country)
    assert moved[~abroad].mean() == pytest.approx(0.15, abs=0.04)
    assert pc.count_distinct(model.sample(5000, seed=0)["mail"]).as_py() == 5000


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"subject": "CustomerId", "order_by": "InvoiceDate"}], ids=["flat", "subject"])
def test_chinooks_invoices_publish_no_customer(options, shared_data):
    with closing(sqlite3.connect(f"file:{shared_data}/chinook/chinook.sqlite?immutable=1", uri=True)) as database:
        real = pd.read_sql("select * from Invoice", database, parse_dates=["InvoiceDate"])
    ours = nc.fit(real, seed=0, **options).sample(20_000, seed=0).to_pandas()
    for name in ("CustomerId", "BillingAddress", "BillingCity"):
        assert not set(ours[name]) & set(real[name])
    shares = [frame["Total"][frame["BillingCountry"] == "USA"].sum() / frame["Total"].sum() for frame in (ours, real)]
    assert shares[0] == pytest.approx(shares[1], abs=0.04)
