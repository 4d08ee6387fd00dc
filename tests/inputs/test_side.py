"""Profiles, outcomes, friends and context, and what `send` makes of all input."""

import io
import json
from datetime import date

import numpy as np
import polars as pl
import pytest

from operators.days import day_number
from state.errors import InputError
from stream.config import Config
from stream.decode.decoder import events_decoder, side_decoders
from stream.decode.json import JsonParser
from stream.kafka import send
from tests.drive import NOW_US
from tests.inputs.reading import EVENT, decode, kinds, pick, read, us, write

CSV = "user,as_of,gpa,region,zip,boarder\n007,2026-03-13,3.25,NA,0123,true\n7,,1234.5,,4500,false\n"
EXPECTED = [
    (
        "007",
        day_number(date(2026, 3, 13)),
        {"gpa": "3.25", "region": "NA", "zip": "0123", "boarder": "true"},
    ),
    ("7", None, {"gpa": "1234.5", "zip": "4500", "boarder": "false"}),
]
TABLE = pl.read_csv(io.StringIO(CSV), infer_schema=False).with_columns(
    pl.col("as_of").str.to_date(), pl.col("gpa").cast(float), pl.col("boarder") == "true"
)
GERMAN = """User;admin

USER ;As Of;gpa;region;zip;boarder;
007;13.03.2026;3,250;NA;0123;TRUE;
7;;1.234,50;;4500;FALSE;
"""


@pytest.mark.parametrize("form", ["csv", "german", "ndjson", "json", "parquet", "excel", "frame"])
def test_every_way_of_saving_gives_the_same_profiles(tmp_path, form):
    source = tmp_path / ("p." + {"german": "csv", "excel": "xlsx"}.get(form, form))
    if form == "german":
        source.write_text(GERMAN)
    elif form == "frame":
        source = TABLE
    else:
        getattr(TABLE, f"write_{form}")(source)
    found = read(side={"profiles": source})
    assert pick(found["profiles"], "user", "as_of", "attributes") == EXPECTED


def test_outcomes_follow_their_mapping_and_the_spelling_of_tasks(tmp_path):
    path = write(tmp_path, "o.csv", "No,Semester,GRADE \n1,2,71.0\n2,2,n/a\n3,,5\n")
    layout, tasks = {"user": "No", "term": "Semester"}, {"tasks": {"grade": {}}}
    found = read(side={"outcomes": path}, settings=tasks, outcomes=layout)
    assert pick(found["outcomes"], "user", "term", "attributes") == [
        ("1", "2", {"grade": "71"}),
        ("2", "2", {}),
    ]
    assert kinds(found) == ["missing Semester"]
    with pytest.raises(InputError, match=r"no column 'user'.*\[input.outcomes\]"):
        read(side={"outcomes": path})


@pytest.mark.parametrize(
    "footer",
    ["Total,7", "GRAND TOTAL:,7", "Average (2 students),3.5", "合计,7", "Printed today,", "No,gpa"],
)
def test_a_total_a_remark_or_a_second_header_is_no_user(tmp_path, footer):
    path = write(tmp_path, "p.csv", f"No,gpa\nTotal Eclipse,3\nSumner,4\ns3,\n{footer}\n")
    found = read(side={"profiles": path}, profiles={"user": "No"})
    assert pick(found["profiles"], "user") == ["Total Eclipse", "Sumner", "s3"]
    assert kinds(found) == ["not a record"]


def test_a_failed_formula_is_no_outcome(tmp_path):
    text = "user,term,grade,aid\n1,a,70,#N/A\n2,a,#DIV/0!,full\n3,a,#N/A,none\nTotal,a,70,\n"
    found = read(side={"outcomes": write(tmp_path, "o.csv", text)})
    assert pick(found["outcomes"], "attributes") == [{"grade": "70"}, {"aid": "none"}]
    assert kinds(found) == ["bad attribute", "not a record"]


def test_an_ambiguous_attribute_is_never_kept_as_text(tmp_path):
    path = write(tmp_path, "o.csv", "user;term;spend\n1;a;1,234\n2;a;5\n3;a;6\n")
    with pytest.raises(InputError, match=r"input\.outcomes\.decimal"):
        read(side={"outcomes": path})
    assert read(side={"outcomes": path}, decimal=",")["outcomes"][0]["attributes"] == {
        "spend": "1.234"
    }


def test_context_and_friends(tmp_path):
    days = [
        {"day": 20260302, "sky": {"rain": 1.0}},
        {"day": 5},
        {"x": 1},
        {"day": "2026-03-02", "x": "y" * 5000},
    ]
    context = write(tmp_path, "c.json", json.dumps(days))
    friends = write(tmp_path, "f.csv", "user,friend\n1,2\n3,3\n")
    found = read(side={"context": context, "friends": friends}, timezone="America/Lima")
    assert pick(found["context"], "day", "attributes") == [
        (day_number(date(2026, 3, 2)), {"sky.rain": "1"})
    ]
    assert pick(found["friends"], "user", "friend", "since") == [("1", "2", None)]
    assert kinds(found) == ["bad day", "missing day", "bad attribute", "bad friend"]


def through(decoder, messages):
    values = messages.write_ndjson().encode().splitlines()
    parsed = JsonParser(decoder.fields).messages(
        values, pl.Series(["t"] * len(values)), np.arange(len(values))
    )
    return decoder.check(parsed, NOW_US)[decoder.name].drop("origin", "offset", "line").to_dicts()


AWKWARD = {
    "timezone": "Asia/Tokyo",
    "input": {
        "user": "type",
        "type": "user",
        "ts_format": "%d.%m.%Y",
        "decimal": ",",
        "rules": [{"if_type": "*", "if_value": "positive", "type": "again"}],
        "profiles": {"user": "region", "ts_format": "%Y-%d-%m"},
    },
}


@pytest.mark.parametrize("settings", [{}, AWKWARD, {"input": {"preset": "segment"}}])
def test_what_send_produces_reads_the_same_with_any_settings(settings):
    config = Config(settings)
    event = {"user": "null", "type": "a", "id": "1", "object": None, "session": "s"}
    event |= {"ts_us": us("2026-03-02T08:15:00.000123Z"), "value": 1.234}
    assert through(events_decoder(config), send.event_messages(pl.DataFrame([event]))) == [event]

    decoder = side_decoders(Config({}))["profiles"]
    lines = TABLE.write_ndjson().encode().splitlines()
    profiles = decoder.check(JsonParser(decoder.fields).lines(lines, "", 1), NOW_US)["profiles"]
    found = through(side_decoders(config)["profiles"], send._side_messages(profiles))
    assert pick(found, "user", "as_of", "attributes") == EXPECTED


def test_marked_and_mapped_messages_keep_their_order():
    mapped = {"card": "b", "ts": EVENT["ts"], "type": "gate"}
    found = decode([mapped, {"habitus": 1} | EVENT, mapped], user="card")
    assert pick(found["events"], "user") == ["b", "u", "b"]
