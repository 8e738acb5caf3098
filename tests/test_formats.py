"""Codes and keys keep their templates, and made-up people are believable and of one piece."""

import ipaddress
import re
import string
import uuid

import numpy as np
import pyarrow as pa
import pytest
from faker import Faker
from faker.providers.person import de_DE, en_US, hi_IN, ru_RU

import nestcodec as nc
from nestcodec.constraints import constrain
from nestcodec.related.pruning import released_layout
from nestcodec.schemas.build import draft
from nestcodec.schemas.infer import infer
from nestcodec.schemas.stand_ins import stand_in_values
from nestcodec.schemas.types import as_records

pytestmark = pytest.mark.filterwarnings("ignore:The data has several rows")
N = 600
RESERVED = r"[a-z][a-z._-]*\d+@example\.(com|org|net)"
MEN, WOMEN = set(en_US.Provider.first_names_male), set(en_US.Provider.first_names_female)


def inferred(columns):
    table = pa.table(columns)
    codec = draft(table.schema, None, None, None, None)
    return infer(codec, table.schema, as_records(table, table.schema), {}, None, constrain)


def made_up(real, count=3000, name="x"):
    leaf = inferred({name: real}).parts[name].content
    source, numbers = leaf.keys if leaf.is_key else leaf.stand_ins, np.arange(count)
    return stand_in_values(source, numbers if leaf.is_key else numbers % leaf.codec.stand_ins, leaf.type, 5).to_pylist()


def letters(rng, length, symbols=string.ascii_uppercase):
    return "".join(rng.choice(list(symbols), length))


def fake(locale="en_US"):
    faker = Faker(locale)
    faker.seed_instance(0)
    return faker


def a_uuid(rng, version=4):
    return uuid.UUID(bytes=rng.bytes(16), version=version)


def share(pattern, texts):
    return np.mean([bool(re.fullmatch(pattern, text)) for text in texts])


HEX = "[0-9a-f]"
UUID4 = f"{HEX}{{8}}-{HEX}{{4}}-4{HEX}{{3}}-[89ab]{HEX}{{3}}-{HEX}{{12}}"
KEYS = {
    UUID4: lambda rng, k: str(a_uuid(rng)),
    UUID4.upper().replace("-4", "-1"): lambda rng, k: str(a_uuid(rng, 1)).upper(),
    UUID4.replace("}-", "}"): lambda rng, k: a_uuid(rng).hex,
    rf"https://host\.example/v2/{UUID4}\.json": lambda rng, k: f"https://host.example/v2/{a_uuid(rng)}.json",
    r"ORD-2023-0\d{5}": lambda rng, k: f"ORD-2023-{k + 1:06}",
    r"INV-202[12]-\d{5}": lambda rng, k: f"INV-{2021 + k % 2}-{k:05}",
    r"A[1-9]\d{4}": lambda rng, k: f"A{10_000 + k * 7919 % 90_000}",
    r"[A-Z]{2}\d\d-[A-Z]{3}": lambda rng, k: f"{letters(rng, 2)}{k % 100:02}-{letters(rng, 3)}",
    r"K[1-9]\d{2,3}": lambda rng, k: f"K{k + 1}",
    r"(ab|xy)\d{8}|q-[a-z]{6}": lambda rng, k: (
        ("ab", "xy", "q-")[k % 3] + (letters(rng, 8, string.digits) if k % 3 < 2 else letters(rng, 6).lower())
    ),
}


@pytest.mark.parametrize("pattern", KEYS, ids=range(len(KEYS)))
def test_fresh_keys_keep_their_template(pattern):
    rng = np.random.default_rng(0)
    real = [KEYS[pattern](rng, k) for k in range(N)]
    ours = made_up(real)
    assert (share(pattern, ours), len(set(ours) - set(real))) == (1, len(ours))


@pytest.mark.parametrize("count", [12, N])
def test_uuids_in_bytes_and_in_small_tables_keep_their_version(count):
    rng = np.random.default_rng(1)
    real = [a_uuid(rng) for _ in range(count)]
    ours = [uuid.UUID(bytes=key) for key in made_up(pa.array([one.bytes for one in real], pa.binary(16)), name="id")]
    ours += map(uuid.UUID, made_up(list(map(str, real)), name="id"))
    assert {(one.version, one.variant) for one in ours} == {(4, uuid.RFC_4122)}


def test_templates_come_at_their_shares_and_a_rare_one_leaves_no_trace():
    rng = np.random.default_rng(2)
    kinds = ["eu-"] * 700 + ["us-"] * 250 + ["asia/"] * 46 + ["secret-"] * 4
    ours = made_up([kind + letters(rng, 7, string.digits) for kind in kinds])
    shares = [share(kind + r"\d{7}", ours) for kind in ("eu-", "us-", "asia/")]
    assert (shares, sum(shares)) == (pytest.approx([0.7, 0.25, 0.046], abs=0.005), pytest.approx(1))


def test_keys_of_several_templates_stay_unique_when_they_outgrow_them():
    real = [f"K{k:03}" for k in range(0, 600, 2)] + [f"K{k:04}-" for k in range(300)] + [f"K{k:04}" for k in range(300)]
    assert len(set(made_up(real, 60_000, "id")) - set(real)) == 60_000


def test_repeated_codes_are_made_from_their_template_and_other_text_keeps_its_frame():
    rng = np.random.default_rng(3)
    real = [f"SKU-{letters(rng, 5, string.digits)}-{letters(rng, 1, 'ABC')}" for _ in range(900)] * 2
    ours = made_up(real)
    assert (share(r"SKU-\d{5}-[ABC]", ours), set(ours) & set(real)) == (1, set())
    pages = [f"https://host.example/blog/{letters(rng, rng.integers(5, 30)).lower()}.html" for _ in range(N)]
    assert inferred({"x": [*pages, "n/a", "none"]}).parts["x"].frame == ("https://host.example/blog/", ".html")


def test_unnested_keys_keep_their_template():
    rng = np.random.default_rng(4)
    people = pa.table({"id": pa.array([a_uuid(rng).bytes for _ in range(40)], pa.uuid()), "x": np.arange(40)})
    numbers = [f"ORD-{k:05}" for k in range(1, 121)]
    orders = pa.table({"no": numbers, "who": people["id"].take(np.arange(120) % 40)})
    records = nc.nest(people, {"orders": nc.Child(orders, "who", key="no")}, key="id")
    tables = nc.unnest(records.replace_schema_metadata(released_layout(records.schema)))
    ids, ours = tables["records"]["id"].to_pylist(), tables["orders"]["no"].to_pylist()
    assert (tables["records"].schema, tables["orders"].schema) == (people.schema, orders.schema)
    assert ({one.version for one in ids}, set(tables["orders"]["who"].to_pylist())) == ({4}, set(ids))
    assert (share(r"ORD-\d{5}", ours), len(set(ours) - set(numbers))) == (1, 120)


def customers(count):
    rng, faker = np.random.default_rng(5), fake()
    sex = rng.choice(["F", "M"], count)
    first = [faker.first_name_female() if own == "F" else faker.first_name_male() for own in sex]
    last, region = [faker.last_name() for _ in sex], rng.choice(["eu", "us", "as"], count)
    code = [letters(rng, 8, string.digits) for _ in sex]
    ids = [a + b for a, b in zip(region, code, strict=True)]
    return {
        "no": list(range(1, count + 1)),
        "url": [f"https://host.example/c/{own}.json" for own in ids],
        "id": ids,
        "region": region.tolist(),
        "code": code,
        "slip": [f"S-{k + 1:06}" for k in range(count)],
        "email": [f"{a}.{b}@post{k}.test".lower() for k, (a, b) in enumerate(zip(first, last, strict=True))],
        "first_name": first,
        "last_name": last,
        "name": [f"{b.upper()}, {a}" for a, b in zip(first, last, strict=True)],
        "username": [f"{a[0]}{b}{k}".lower() for k, (a, b) in enumerate(zip(first, last, strict=True))],
        "sex": sex.tolist(),
        "phone": [f"({rng.integers(200, 999)}) {rng.integers(200, 554)}-{rng.integers(10**4):04}" for _ in sex],
        "address": [f"{rng.integers(10, 999)} {faker.last_name()} {rng.choice(['Road', 'Lane'])}" for _ in sex],
    }


def choices(columns):
    """Give what was inferred of each field, with the shapes of its made-up values and the share that is not null."""
    found = {}
    for name, part in inferred(columns).parts.items():
        leaf = part.content
        source = getattr(leaf, "keys", None) or getattr(leaf, "stand_ins", None)
        ours = [] if source is None else stand_in_values(source, np.arange(300), leaf.type, 0).cast(pa.string())
        shapes = {re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", re.sub(r"\d+", "0", str(text)))) for text in ours}
        labels = getattr(leaf, "labels", pa.nulls(0)).to_pylist()
        found[name] = leaf.kind, leaf.codec.note, labels, shapes, getattr(part.codec, "share", 1)
    return found


@pytest.mark.parametrize("seed", range(4))
def test_four_odd_records_change_no_choice_and_leave_no_trace(seed):
    rng, clean = np.random.default_rng(seed), customers(300)
    clean["token"] = [str(a_uuid(rng)) for _ in clean["no"]]
    dirty, rows = {name: list(values) for name, values in clean.items()}, rng.choice(300, 4, replace=False)
    for values in dirty.values():
        texts = ["n/a", "", "??-1 x", values[0] * 2, "Dr. " + letters(rng, 5), "a@b.test"]
        odd = [None, values[0], *(texts if isinstance(values[0], str) else [99_999_999, -1])]
        for row in rows:
            values[row] = odd[rng.integers(len(odd))]
    assert choices(dirty) == choices(clean)


@pytest.mark.parametrize(("locale", "provider"), [("de_DE", de_DE), ("ru_RU", ru_RU), ("hi_IN", hi_IN)])
def test_names_are_of_the_datas_locale_and_order(locale, provider):
    faker = fake(locale)
    real = [f"{faker.last_name()} {faker.first_name()}" for _ in range(N)]
    ours = made_up([name for name in real if name.count(" ") == 1], name="full_name")
    family, given = zip(*(name.split() for name in ours), strict=True)
    assert set(given) <= set(provider.Provider.first_names)
    assert set(family) <= set(provider.Provider.last_names)
    assert not set(ours) & {name for name in real if name.count(" ") == 1}


def test_titles_suit_given_names():
    faker = fake()
    real = [f"{faker.last_name()}, Mr. {faker.first_name_male()}" for _ in range(300)]
    real += [f"{faker.last_name()}, Miss. {faker.first_name_female()} ({faker.last_name()})" for _ in range(100)]
    parts = [name.split()[1:] for name in made_up(real, name="name")]
    assert all(given in {"Mr.": MEN, "Miss.": WOMEN}[title] for title, given in parts)
    assert np.mean([title == "Mr." for title, _ in parts]) == pytest.approx(0.75, abs=0.08)


@pytest.mark.parametrize(
    ("real", "ours"),
    [
        ("+1 415 26#-####", r"\+1 [2-9]\d\d 555-01\d\d"),
        ("+4478########", r"\+447700900\d{3}"),
        ("020 3### ####", r"020 7946 0\d{3}"),
        ("06 1# ## ## ##", r"06 39 98 \d\d \d\d"),
        ("+81 90-####-####", r"\+81 9\d-\d{4}-\d{4}"),
    ],
)
def test_phones_keep_their_layout_in_a_fictional_range(real, ours):
    faker = fake()
    assert share(ours, made_up([faker.numerify(real) for _ in range(100)], name="phone")) == 1


def test_addresses_are_in_the_datas_language():
    faker = fake("fr_FR")
    real = [faker.street_address() for _ in range(200)]
    ours = made_up(real, name="address")
    assert (share(r"(\d+, )?(rue|avenue|chemin|boulevard) .+", ours), set(ours) & set(real)) == (1, set())


def test_a_machines_address_is_no_street():
    faker = fake()
    ips, macs = (made_up([make() for _ in range(100)], name="address") for make in (faker.ipv4, faker.mac_address))
    assert all(ipaddress.ip_address(own).is_private for own in ips)
    assert share(f"({HEX}{{2}}:){{5}}{HEX}{{2}}", macs) == 1


@pytest.fixture(scope="module")
def real():
    return pa.table(customers(N))


@pytest.fixture(scope="module")
def model(real, tmp_path_factory):
    file = tmp_path_factory.mktemp("formats") / "model"
    nc.fit(real, [("sex", "region")], seed=0, max_epochs=1).save(file)
    assert not any(text.encode() in file.read_bytes() for name in ("email", "name") for text in real[name].to_pylist())
    return nc.load(file)


def assert_of_one_piece(rows):
    for row in rows:
        first, last = row["first_name"], row["last_name"]
        assert first in (WOMEN if row["sex"] == "F" else MEN)
        assert row["name"] == f"{last.upper()}, {first}"
        assert re.match(rf"{first}\.{last}\d+@".lower(), row["email"])
        assert re.fullmatch(rf"{first[0]}{last}\d+".lower(), row["username"])
        assert row["url"] == f"https://host.example/c/{row['id']}.json"
        assert (row["id"], row["slip"]) == (row["region"] + row["code"], f"S-{row['no']:06}")


def test_a_sampled_person_is_of_one_piece_and_no_real_one(model, real):
    ours = model.sample(5000, seed=1)
    assert_of_one_piece(ours.to_pylist())
    for name in ("name", "email", "username", "phone", "address", "id", "url"):
        assert not set(ours[name].to_pylist()) & set(real[name].to_pylist()), name
    patterns = {"email": RESERVED, "phone": r"\(\d{3}\) 555-01\d\d", "address": r"\d{2,3} [A-Z][a-z]+ (Road|Lane)"}
    assert [share(pattern, ours[name].to_pylist()) for name, pattern in patterns.items()] == [1, 1, 1]
    assert len(ours["email"].unique()) == len(ours["url"].unique()) == 5000
    assert "Text" not in str(model)


@pytest.mark.slow
def test_made_up_fields_follow_an_intervention_and_real_ones_are_copied(model, real):
    assert_of_one_piece(model.sample(200, do={"sex": "F", "region": "eu"}, seed=1).to_pylist())
    ours, changed = model.counterfactual(real, {"region": "eu"}, seed=0), ["region", "id", "url"]
    assert ours.drop_columns(changed) == real.drop_columns(changed)
    assert ours["url"].to_pylist() == [f"https://host.example/c/eu{code}.json" for code in real["code"].to_pylist()]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"subject": "customer_id"}], ids=["flat", "subject"])
def test_a_persons_rows_have_one_name_and_phone(options):
    people, who = pa.table(customers(80)), np.random.default_rng(6).integers(80, size=500)
    real = people.select(["no", "name", "email", "phone"]).rename_columns({"no": "customer_id"}).take(who)
    real = real.append_column("page", [[f"https://host.example/u/{k + 1}" for k in who]])
    ours = nc.fit(real.append_column("x", [who % 7 + np.arange(500)]), seed=0, max_epochs=1, **options).sample(
        seed=0, n=900
    )
    rows = ours.drop_columns("x").to_pandas().drop_duplicates()
    assert rows["customer_id"].is_unique
    assert rows["email"].is_unique
    assert (rows["page"] == "https://host.example/u/" + rows["customer_id"].astype(str)).all()
    assert len(rows) < len(ours) / 3
