"""Files as people and spreadsheets save them."""

import gzip
import io
import json
import tempfile
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import habitus
from state.errors import InputError
from stream.files import csv, sorting
from tests.inputs.reading import EVENT, encoded, kinds, pick, read, us, write

CSV = """user,ts,type,object,value
007,2026-03-02 08:15:00,canteen,Café,8.5
1234567890123456789,2026-03-13 12:03:11,library,,
7,2026-03-14 18:40:00,store,north shop,1234.75
"""
TABLE = pl.read_csv(io.StringIO(CSV), schema_overrides={"user": pl.String})
EXPECTED = [
    ("007", us("2026-03-02T08:15:00Z"), "canteen", "Café", 8.5),
    ("1234567890123456789", us("2026-03-13T12:03:11Z"), "library", None, None),
    ("7", us("2026-03-14T18:40:00Z"), "store", "north shop", 1234.75),
]
HEADER, *ROWS = CSV.splitlines()
GERMAN = CSV.replace(",", ";").replace(".", ",").replace("1234,", "1.234,")


def saved(method, table=TABLE):
    buffer = io.BytesIO()
    getattr(table, f"write_{method}")(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return buffer.getvalue()


def dated(layout):
    return saved("csv", TABLE.with_columns(pl.col("ts").str.to_datetime().dt.to_string(layout)))


SAVED = {
    "plain.csv": CSV,
    "capitals.CSV": CSV.replace(HEADER, " User , TS,Type,OBJECT,value "),
    "bom.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "german.csv": "sep=;\n" + GERMAN,
    "comma in a name.csv": "".join(f"{line};Sum, EUR\n" for line in GERMAN.splitlines()),
    "pasted.csv": CSV.replace("north ", "north\u00a0").replace("é", "e\u0301"),
    "tabs.tsv": CSV.replace(",", "\t"),
    "titled.csv": 'Card report\n\nUser,admin\nPrinted,"today\n,,,,\n' + CSV,
    "gaps.csv": CSV.replace("\n", "\n,,,,\n\n  \n"),
    "quoted.csv": TABLE.write_csv(quote_style="always"),
    "padded.csv": CSV.replace(",", " , ").replace("\n", ",\n"),
    "reversed.csv": TABLE.reverse().select(reversed(TABLE.columns)).write_csv(),
    "day first.csv": dated("%d/%m/%Y %H:%M:%S"),
    "month first.csv": dated("%-m/%-d/%Y %I:%M:%S %p"),
    "no ending": CSV,
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": b"\xef\xbb\xbf" + saved("ndjson") + b"\n \n",
    "lines.json": saved("ndjson"),
    "lines.log": saved("ndjson"),
    "zipped.jsonl.gz": gzip.compress(saved("ndjson")),
    "list.json": saved("json"),
    "list.jsonl": saved("json"),
    "indented.json": "\ufeff" + json.dumps(TABLE.to_dicts(), indent=2),
    "indented each.json": "\n".join(json.dumps(row, indent=2) for row in TABLE.to_dicts()),
    "table.parquet": saved("parquet"),
    "table.parquet.gz": gzip.compress(saved("parquet")),
    "typed.xlsx": saved("excel", TABLE.with_columns(pl.col("ts").str.to_datetime())),
    "titled.xlsx": workbook(
        notes=[["Read me"]], empty=[], data=[[], ["Report"], TABLE.columns, *TABLE.rows()]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_events(tmp_path, name):
    found = read(write(tmp_path, name, SAVED[name]))
    assert pick(found["events"], "user", "ts_us", "type", "object", "value") == EXPECTED
    assert not found["rejected"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "Title\nCard,When,type\n1,2,3\n",
            "no column 'user'; it has 'Card', 'When', 'type'",
        ),
        ("a.jsonl", '{"card": 1, "when": 2}\n', "missing user; it has 'card', 'when'"),
        ("a.csv", "user,user,ts,type\n", "2 columns named 'user'"),
        ("a.csv", "user,ts,type\nu,03/04/2026,gate\n", "'03/04/2026' has two.*input.date_order"),
        ("a.csv", "user,ts,type\nu,13/04/2026,a\nu,04/13/2026,a\n", "input.date_order"),
        ("a.csv", "user,ts,type\nu,19/04/01,a\n", "input.date_order"),
        ("a.csv", "user;ts;type;value\nu;2026-01-01;a;1,234\n", "'1,234' has two.*input.decimal"),
        ("a.csv", CSV.encode("utf-16"), "input.encoding"),
        ("a.csv", "user,ts,type\nu,2026-01-01,食堂\n".encode("gbk"), "input.encoding"),
        ("a.csv", "user,ts,type\n1.23457E+18,2026-01-01,a\n", "rounded number"),
        (
            "a.xlsx",
            workbook(a=[["user", "ts", "type"], [1.2345e18, "2026-01-01", "a"]]),
            "row 2.*rounded",
        ),
        ("a.xlsx", workbook(a=[EVENT, EVENT.values()], b=[EVENT, EVENT.values()]), "input.sheet"),
        ("a.xlsx", b"not a workbook", "as a workbook"),
        ("a.json", b'[{"user": 1, "value": NaN}]', "is not JSON.*NaN"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-20], "cannot read"),
        ("a.parquet", b"PAR1", "cannot read"),
        ("a.parquet", saved("parquet", TABLE.with_columns(user=b"\xff")), "'user' holds bytes"),
        (
            "a.csv",
            "user,ts,type\n" + "u,soon,a\n" * 60 + ",2026-01-01,a\n" * 10 + "u,2026-01-01,a\n" * 50,
            "70 of the 120 rows.*line 2, for one: bad ts: 'soon'",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_useless_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, name, content))


def test_a_refused_file_leaves_the_state_as_it_was(tmp_path):
    settings = {"config": {"operators": ["features"]}, "state": tmp_path / "state"}
    habitus.run(TABLE.head(1), **settings)
    before = habitus.user("007", state=tmp_path / "state")
    with pytest.raises(InputError):
        habitus.run([TABLE, write(tmp_path, "bad.csv", "user,ts,type\nu,soon,a\n")], **settings)
    assert habitus.user("007", state=tmp_path / "state") == before
    assert habitus.user("7", state=tmp_path / "state") is None


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(csv, "HEADER_ROWS", 2)
    monkeypatch.setattr(csv, "_LINES_PER_CHUNK", 5)
    monkeypatch.setattr(csv, "_LONGEST_ROW_LINES", 3)


@pytest.mark.parametrize("padding", range(7))
def test_bad_rows_cost_only_their_own_lines(tmp_path, small_chunks, padding):
    lines = [b"user,ts,type", *[b"u,2026-01-01,a"] * padding, b'two,2026-01-01,"b', b'c"', b""]
    lines += [
        b"short,2026-01-01",
        b"long,2026-01-01,a,b",
        b'open,2026-01-01,"a',
        b"next,2026-01-01,a",
    ]
    lines += [b"\xff,2026-01-01,a", b'last,2026-01-01,"a"']
    found = read(write(tmp_path, "a.csv", b"\n".join(lines)))
    assert pick(found["events"][padding:], "user", "type", "offset") == [
        ("two", "b\nc", padding + 2),
        ("next", "a", padding + 8),
        ("last", "a", padding + 10),
    ]
    assert [line - padding for line in pick(found["rejected"], "offset")] == [5, 6, 7, 9]
    assert kinds(found) == ["bad row"] * 3 + ["bad encoding"]
    assert found["rejected"][2]["raw"] == 'open,2026-01-01,"a'


def test_a_late_value_settles_the_date_order_and_the_decimal_mark(tmp_path, small_chunks):
    text = "user;ts;type;value\n" + "u;03/04/2026;a;1.234\n" * 20 + "u;03/14/2026;a;2,5\n"
    first = read(write(tmp_path, "a.csv", text))["events"][0]
    assert (first["ts_us"], first["value"]) == (us("2026-03-04T00:00Z"), 1234)


def test_a_few_ambiguous_values_cost_only_their_rows(tmp_path):
    text = CSV + "u,03/04/2026,a,,\nu,99/99/9999,a,,\n" + "u,2026-01-01,a,,\n"
    assert kinds(read(write(tmp_path, "a.csv", text))) == ["ambiguous ts"] * 2


def test_a_workbook_keeps_row_numbers_and_separate_times(tmp_path):
    rows = [
        [],
        ["user", "day", "at", "type", "value"],
        [7, date(2026, 3, 2), time(8, 15), "a", 1.234],
    ]
    rows += [
        [],
        [8, datetime(2026, 3, 3), time(0, 0), "a", "2,5"],
        [9, date(2026, 3, 2), None, "a"],
    ]
    found = read(write(tmp_path, "a.xlsx", workbook(a=rows)), ts=["day", "at"], decimal=",")
    assert pick(found["events"], "user", "ts_us", "value", "offset") == [
        ("7", us("2026-03-02T08:15Z"), 1.234, 3),
        ("8", us("2026-03-03T00:00Z"), 2.5, 5),
    ]
    assert pick(found["rejected"], "offset", "reason") == [(6, "missing day")]


def test_a_failed_formula_is_neither_a_blank_nor_a_user(tmp_path):
    rows = [["user", "ts", "type", "value"], ["#1", "2026-03-02", "a", 2]]
    rows += [["u", "2026-03-02", "a", error] for error in ("#DIV/0!", "#N/A")]
    rows += [["#N/A", "2026-03-02", "a", 1]]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for (row, column), _ in np.ndenumerate(np.array(rows)):
            if (cell := rows[row][column]) in ("#DIV/0!", "#N/A"):
                sheet.write_formula(row, column, "=1/0", value=cell)
            else:
                sheet.write(row, column, cell)
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    for path in (tmp_path / "a.xlsx", write(tmp_path, "a.csv", text)):
        found = read(path)
        assert pick(found["events"], "user", "value") == [("#1", 2)]
        assert kinds(found) == ["bad value", "bad value", "bad user"]


def test_a_folder_leaves_out_no_file_that_may_hold_events(tmp_path):
    for name in ("march.csv", "README.txt", "manual.pdf"):
        write(tmp_path, name, CSV)
    assert len(read(tmp_path)["events"]) == 3
    write(tmp_path, "april.txt", CSV)
    with pytest.raises(InputError, match=r"april\.txt would be left out"):
        read(tmp_path)


TYPED = {"user": ["42"], "ts": ["2026-03-02T08:15Z"], "type": ["007"], "value": [8.5]}
NAIVE = datetime(2026, 3, 2, 8, 15)


@pytest.mark.parametrize(
    "columns",
    [
        {"user": [Decimal("42.000000000")]},
        {"user": [b"42"], "value": [b"8.5"]},
        {"ts": pa.array([NAIVE], pa.timestamp("ns", "+05:30"))},
        {"value": pa.array(["8,5"]).dictionary_encode()},
    ],
)
def test_parquet_gives_the_same_events_in_any_types(tmp_path, columns):
    table = pa.table(TYPED | columns | {"other": [[b"\xff"]]})
    nobody = table.set_column(0, "user", pa.nulls(1, table["user"].type))
    pq.write_table(pa.concat_tables([table, nobody]), tmp_path / "a.parquet")
    found = read(tmp_path / "a.parquet", timezone="Asia/Tokyo")
    assert pick(found["events"], "user", "ts_us", "value") == [("42", us(TYPED["ts"][0]), 8.5)]
    assert kinds(found) == ["missing user"]


def test_a_partitioned_data_set_from_spark(tmp_path):
    schema = json.dumps({"type": "struct", "fields": [{"name": "ts", "type": "timestamp"}]})
    table = pa.table(
        TYPED | {"ts": [NAIVE], "object": ["a/b"]},
        metadata={"org.apache.spark.sql.parquet.row.metadata": schema},
    )
    pq.write_to_dataset(table, tmp_path, ["type", "object"], use_deprecated_int96_timestamps=True)
    found = read(tmp_path, timezone="Asia/Tokyo")
    assert pick(found["events"], "type", "object", "ts_us") == [("007", "a/b", us(TYPED["ts"][0]))]


def test_frames_keep_ids_whole_or_say_so():
    frame = pl.DataFrame(
        {"user": [42.0, 2.0**53, float("nan")], "ts": date(2026, 3, 2), "type": "a"}
    )
    found = read(frame)
    assert pick(found["events"], "user") == ["42"]
    assert kinds(found) == ["bad user", "missing user"]


def test_standard_input(habitus_cli, tmp_path):
    text = dated("%d/%m/%Y %H:%M").decode()
    done = habitus_cli(
        "run", "-", "--out", "out", "--json", input=text, env={"HABITUS_OPERATORS": '["features"]'}
    )
    assert json.loads(done.stdout)["applied"] == 3, done.stderr


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_sorting_is_stable_and_holds_little_in_memory(monkeypatch, order):
    for name, rows in {"_RUN_ROWS": 1000, "_BLOCK_ROWS": 50, "_WINDOW_ROWS": 200}.items():
        monkeypatch.setattr(sorting, name, rows)
    ts = np.random.default_rng(0).integers(2000, size=10_000)
    ts = {"rising": np.sort(ts), "falling": np.sort(ts)[::-1], "shuffled": ts}[order]
    events = pl.DataFrame({"ts_us": ts, "row": np.arange(len(ts))})
    with tempfile.TemporaryFile() as scratch:
        sorter = sorting.TimeSorter(scratch)
        for chunk in events.iter_slices(70):
            sorter.add(chunk)
        windows = list(sorter.windows())
    assert pl.concat(windows).equals(events.sort("ts_us", maintain_order=True))
    assert sum(window["ts_us"].n_unique() for window in windows) == events["ts_us"].n_unique()
    assert max(map(len, windows)) < 1500


def test_made_ids_keep_twins_apart_and_agree_across_overlapping_files(tmp_path):
    monday = write(tmp_path, "monday.csv", "\n".join([HEADER, ROWS[0], ROWS[0], ROWS[1]]))
    twin = encoded(TABLE.row(0, named=True))
    tuesday = write(tmp_path, "tuesday.jsonl", b"\n".join([encoded(EVENT), twin, twin, twin]))
    summary = habitus.run([monday, tuesday], config={"operators": ["features"]}).summary
    assert (summary.applied, summary.duplicates) == (5, 2)
