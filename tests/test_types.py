"""Every Arrow type goes in and comes out as itself."""

import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import nestcodec as nc
from nestcodec.schemas.bindings.rendering import Drawn, Rendering
from nestcodec.schemas.build import draft
from nestcodec.schemas.dictionaries import Vocabulary
from nestcodec.schemas.infer import infer
from nestcodec.schemas.types import as_batch, as_records

N = 400
RNG = np.random.default_rng(0)
SMALL = RNG.integers(0, 60, N)
WORDS = RNG.choice(["ja", "nein", "はい", "🙂", ""], N).tolist()
SHORT_LISTS = [None if n == 0 else list(range(n % 4)) for n in SMALL % 9]
LEAVES = {
    "int8": pa.array(SMALL + 68, pa.int8()),
    "uint64": pa.array(np.uint64(2**64 - 1) - SMALL.astype(np.uint64)),
    "past 2^53": pa.array(2**62 + 1 + 2 * SMALL),
    "negative": pa.array(-(2**63) + SMALL),
    "half": pa.array((SMALL / 4).astype(np.float16)),
    "cents": pa.array((SMALL / 100 + 9).astype(np.float32)),
    "special": pa.array(RNG.choice([np.nan, np.inf, -np.inf, 1 / 3, 2.5], N), mask=SMALL < 5),
    "tiny": pa.array(RNG.choice([1e-300, 3e-300], N)),
    "decimal32": pa.array([Decimal(int(n)) / 10 for n in SMALL], pa.decimal32(3, 1)),
    "decimal128": pa.array([Decimal(int(n)) / 100 for n in SMALL], pa.decimal128(25, 2)),
    "decimal256": pa.array([Decimal("1234567890123456789012345678901234567890.12")] * N, pa.decimal256(50, 2)),
    "date32": pa.array(SMALL.astype(np.int32) + 19_000, pa.date32()),
    "date64": pa.array(SMALL * 86_400_000, pa.date64()),
    "time32": pa.array(SMALL.astype(np.int32) * 900, pa.time32("s")),
    "time64": pa.array(86_400 * 10**9 - 1 - SMALL, pa.time64("ns")),
    "zoned": pa.array(1_700_000_000_123_456_789 + SMALL * 10**9, pa.timestamp("ns", "Asia/Kolkata")),
    "duration": pa.array(SMALL - 30, pa.duration("ms")),
    "null": pa.nulls(N),
    "bool": pa.array(SMALL > 30, mask=SMALL < 9),
    "large": pa.array(WORDS, pa.large_string()),
    "view": pa.array(WORDS, pa.string_view()),
    "bytes": pa.array([word.encode("utf-16") for word in WORDS], pa.binary_view()),
    "fixed": pa.array([bytes([n % 3, 255]) for n in SMALL], pa.binary(2)),
    "ordered": pa.DictionaryArray.from_arrays(pa.array(SMALL % 3, pa.int8()), ["low", "mid", "high"], ordered=True),
    "coded": pa.array(SMALL % 4 * 1000).dictionary_encode(),
    "runs": pc.run_end_encode(pa.array(np.sort(SMALL % 3))),
    "uuid": pa.array([uuid.UUID(int=int(n % 3)).bytes for n in SMALL], pa.uuid()),
    "json": pa.array(['{"a": 1}'] * N, pa.json_()),
    "empty": pa.array([{}] * N, pa.struct([])),
}
NESTED = {
    "list of lists": pa.array([[own, [7]] if own else own for own in SHORT_LISTS], pa.large_list(pa.list_(pa.int8()))),
    "list view": pa.array(SHORT_LISTS, pa.list_view(pa.int64())),
    "pairs": pa.array([None if n < 9 else [n % 3, 2] for n in SMALL], pa.list_(pa.field("item", pa.int16(), False), 2)),
    "map": pa.array([own and [(f"k{n}", n) for n in own] for own in SHORT_LISTS], pa.map_(pa.string(), pa.int64())),
    "struct": pa.array([{"a": n % 5} if n > 9 else None for n in SMALL], pa.struct([pa.field("a", pa.int64(), False)])),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(SMALL.repeat(2).reshape(N, 2, 1) % 3),
}


def through_the_bindings(table):
    vocabulary = Vocabulary()
    records = as_records(table, table.schema, vocabulary.note)
    dictionaries = vocabulary.merged()
    root = infer(draft(table.schema, None, None, None, None), table.schema, records, dictionaries)
    decoded = root.decode(Drawn(root.encode(records)), Rendering(0))
    return pa.Table.from_batches([as_batch(decoded, table.schema, dictionaries)])


@pytest.mark.parametrize("name", [*LEAVES, *NESTED])
def test_values_survive_the_trip_to_the_device_and_back(name):
    table = pa.table({"x": (LEAVES | NESTED)[name]}).slice(3)
    back = through_the_bindings(table)
    back.validate(full=True)
    assert back.schema == table.schema
    # As text, so that NaN equals NaN.
    assert as_records(back, table.schema).to_string(window=N) == as_records(table, table.schema).to_string(window=N)


def check_sample(table, **options):
    model = nc.fit(table, seed=0, **options)
    sample = model.sample(500, seed=0)
    sample.validate(full=True)
    assert sample.schema == table.schema
    assert np.isfinite(model.log_prob(table)).all()
    return sample


@pytest.mark.slow
def test_every_leaf_type_is_sampled():
    sample = check_sample(pa.table(LEAVES), max_epochs=3)
    assert set(sample["past 2^53"].to_numpy() % 2) == {1}
    assert abs(sample["past 2^53"].to_numpy() - 2**62).max() < 400
    assert set(sample["decimal256"].to_pylist()) == {LEAVES["decimal256"][0].as_py()}
    assert set(map(str, sample["special"].to_pylist())) == set(map(str, LEAVES["special"].to_pylist()))
    assert set(sample["time32"].cast(pa.int32()).to_numpy() % 900) == {0}
    assert sample["ordered"].chunk(0).dictionary.to_pylist() == ["low", "mid", "high"]


@pytest.mark.slow
def test_nested_types_are_sampled(tmp_path):
    sample = check_sample(pa.table({name: NESTED[name] for name in ("pairs", "map", "struct")}), max_epochs=1)
    assert all(len(dict(entries)) == len(entries) for entries in sample["map"].drop_null().to_pylist())
    assert 0 < sample["pairs"].null_count < 200
    pq.write_table(sample.drop_columns("pairs"), tmp_path / "sample.parquet")


def ordered(*labels):
    return pa.DictionaryArray.from_arrays(pa.array(np.arange(30) % len(labels), pa.int8()), labels, ordered=True)


def test_the_orders_of_chunks_are_merged(tmp_path):
    chunks = [ordered("high", "top"), ordered("low", "high"), ordered("low", "mid"), ordered("mid", "high")]
    for number, chunk in enumerate(chunks):
        pq.write_table(pa.table({"x": chunk}), tmp_path / f"{number}.parquet")
    for data in (pa.table({"x": pa.chunked_array(chunks)}), tmp_path):
        sample = nc.fit(data, max_epochs=1).sample(9)
        assert sample["x"].chunk(0).dictionary.to_pylist() == ["low", "mid", "high", "top"]
    with pytest.raises(nc.NestcodecError, match=r"'x'.*comes both before and after"):
        nc.fit(pa.table({"x": pa.chunked_array([*chunks, ordered("top", "low")])}))


@pytest.mark.slow
def test_a_narrow_dictionary_widens_to_hold_what_comes_out(tmp_path):
    def chunk(start, copies):
        labels = [f"w{start + number}" for number in range(100)]
        return pa.DictionaryArray.from_arrays(pa.array(np.arange(100 * copies) % 100, pa.int8()), labels)

    def table(*chunks):
        words = pa.chunked_array(chunks)
        return pa.table({"word": words, "x": pa.array(np.arange(len(words)) % 3, mask=np.arange(len(words)) % 7 == 0)})

    assert len(set(nc.fit(table(chunk(0, 9), chunk(100, 9)), max_epochs=1).sample(9000).to_pandas()["word"])) == 200
    model = nc.fit(table(chunk(0, 9)), max_epochs=1)
    assert model.sample(1).schema == table(chunk(0, 1)).schema
    records = table(chunk(200, 1), chunk(300, 1))
    for result in (model.impute(records, "x"), model.sample(200, given={"word": nc.PerRecord(records["word"])})):
        nc.write(result, tmp_path / "result.arrow")
        assert nc.read(tmp_path / "result.arrow")["word"].to_pylist() == records["word"].to_pylist()
    spelled = nc.fit(table(chunk(0, 1)), max_epochs=1).sample(20_000, seed=0)
    assert spelled["word"].combine_chunks().to_pylist() == spelled["word"].to_pylist()


def test_a_map_with_sorted_keys_comes_back_sorted():
    schema = pa.schema({"x": pa.map_(pa.string(), pa.int8(), keys_sorted=True)})
    drawn = pa.table({"x": pa.array([[("b", 1), ("a", 2), ("b", 3)], None, [("c", 4), ("B", 5)]], schema[0].type)})
    batch = as_batch(as_records(drawn, schema), schema, {})
    assert batch["x"].to_pylist() == [[("a", 2), ("b", 1)], None, [("B", 5), ("c", 4)]]


def test_null_containers_of_fields_that_allow_no_null_are_written(tmp_path):
    def required(name, kind):
        return pa.field(name, kind, nullable=False)

    kinds = {name: values.type for name, values in (LEAVES | NESTED).items()}
    unwritable = ("null", "runs", "empty", "list view")
    inner = pa.struct([required(name, kind) for name, kind in kinds.items() if name not in unwritable])
    columns = {"struct": pa.struct([required("inner", inner), required("n", pa.int8())]), "pairs": kinds["pairs"]}
    columns["grades"] = pa.list_(kinds["ordered"])
    table = pa.table({"x": SMALL} | {name: pa.nulls(N, kind) for name, kind in columns.items()})
    sample = nc.fit(table, max_epochs=1).sample(20)
    sample.validate(full=True)
    assert sample.schema == table.schema
    nc.write(sample, tmp_path / "sample.parquet")
    # Arrow writes a null list of fixed size, but cannot read it back.
    back = pq.ParquetFile(tmp_path / "sample.parquet").read(["struct.n", "struct.inner.fixed", "grades"])
    assert [column.null_count for column in back.columns] == [20, 20]


def test_values_that_the_declared_type_forbids_are_not_replaced():
    schema = pa.schema([pa.field("x", pa.int64(), nullable=False), ("pair", pa.list_(pa.int64(), 2))])
    records = as_records(pa.table({"x": [1, None, 3], "pair": [[1, 2], None, [3]]}), schema)
    assert as_batch(records[:2], schema, {}).to_pydict() == {"x": [1, None], "pair": [[1, 2], None]}
    with pytest.raises(nc.NestcodecError, match="'pair': its lists hold 2 items, not 1"):
        as_batch(records, schema, {})


def parquet_files(shared_data):
    for file in sorted((shared_data / "parquet-testing").glob("*.parquet")):
        table = pq.read_table(file)
        yield file.name, pa.concat_tables([table] * -(-30 // table.num_rows))


def test_the_parquet_formats_own_test_files_convert(shared_data):
    for name, table in parquet_files(shared_data):
        back = through_the_bindings(table)
        back.validate(full=True)
        assert back.schema == table.schema, name


@pytest.mark.slow
def test_the_parquet_formats_own_test_files_fit_and_sample(shared_data, tmp_path):
    for name, table in parquet_files(shared_data):
        one_of_each_type = sorted({field.type: at for at, field in enumerate(table.schema)}.values())
        pq.write_table(check_sample(table.select(one_of_each_type), max_epochs=2), tmp_path / name)
