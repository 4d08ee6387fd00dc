"""Exports that work from `[input]` alone, and the settings that `habitus init` guesses for them."""

import tomllib
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest

import habitus
from habitus.starter import starter_config
from state.errors import InputError, SettingsError
from stream.config import Config
from tests.inputs.reading import EVENT, decode, kinds, pick, read, us, write

EXAMPLES = Path(__file__).parents[2] / "examples"
DOORS = """Index,CardNo,Date,Address,Access,Describe
2,0019,2019/4/13 23:10,第六教学楼[出门],1,允许通过
1,0019,2019/4/1 0:02,第六教学楼[进门],1,允许通过
3,0020,2019/4/1 0:02,图书馆[进门],0,禁止通过-没有权限
"""
MOODLE = """Time,"User full name",Affected,"Event context",Component,"Event name","IP address"
"28/02/17, 16:45","Ada L",-,"Course: Maths",System,"Course viewed",10.0.0.1
"28/02/17, 16:44",-,-,"Course: Maths",System,"Backup made",
"3/02/17, 09:05","Ada L",-,"Quiz: One",Quiz,"Attempt started",10.0.0.1
"31/01/17, 09:05","Ada L",-,"Quiz: One",Quiz,"Attempt started",10.0.0.1
"""


def test_a_door_system_export(tmp_path):
    layout = {"user": "CardNo", "ts": "Date", "type": "Describe", "object": "Address"}
    path = write(tmp_path, "doors.csv", DOORS, "gbk")
    found = read(path, timezone="Asia/Shanghai", encoding="gbk", **layout)
    assert pick(found["events"], "user", "ts_us", "object") == [
        ("0019", us("2019-04-01T00:02+08:00"), "第六教学楼[进门]"),
        ("0020", us("2019-04-01T00:02+08:00"), "图书馆[进门]"),
        ("0019", us("2019-04-13T23:10+08:00"), "第六教学楼[出门]"),
    ]


@pytest.mark.parametrize("extra", [{}, {"ts_format": "%d/%m/%y, %H:%M"}])
def test_a_moodle_export(tmp_path, extra):
    layout = {"user": "User full name", "ts": "Time", "type": "Event name"} | extra
    found = read(write(tmp_path, "logs.csv", MOODLE), **layout)
    stamps = ["2017-01-31T09:05Z", "2017-02-03T09:05Z", "2017-02-28T16:45Z"]
    assert pick(found["events"], "ts_us") == [*map(us, stamps)]
    assert kinds(found) == ["anonymous"]


def test_the_campus_example_joins_three_layouts(monkeypatch):
    monkeypatch.chdir(EXAMPLES / "campus")
    settings = tomllib.loads(Path("habitus.toml").read_text(encoding="utf-8"))
    found = read(Path("exports"), timezone=settings["timezone"], **settings["input"])
    assert pick(found["events"], "user", "type", "value") == [
        ("s1001", "top-up", 100),
        ("s1001", "canteen", 4.5),
        ("s1002", "library", None),
        ("s1001", "library", None),
        ("s1002", "borrow", None),
        ("s1002", "canteen", 12),
        ("s1001", "store", 7.8),
        ("s1001", "library", None),
        ("s1001", "borrow", None),
    ]
    assert found["events"][0]["ts_us"] == us("2026-03-16T07:02+08:00")
    assert kinds(found) == ["unknown card"]


def test_one_file_per_user(tmp_path):
    for name in ("u01.csv", "deeper/u02.csv", ".hidden/u03.csv"):
        write(tmp_path, name, "2026-03-02,500\n")
    layout = {"columns": ["ts", "value"], "type": {"constant": "steps"}}
    for part, users in [(True, ["u02", "u01"]), (r"u(\d+)", ["02", "01"])]:
        assert pick(read(tmp_path, user={"file_name": part}, **layout)["events"], "user") == users
    with pytest.raises(InputError, match="does not match"):
        read(tmp_path, user={"file_name": "x(.)"}, **layout)


def test_the_first_rule_that_fits_decides():
    rules = [
        {"if_value": "positive", "type": "top-up"},
        {"if_object": ["a.*", "[b]"], "type": "canteen", "absolute": True},
    ]
    cases = [("a.1", 5), ("a.1", -5), ("[b]", None), ("ax", -1)]
    messages = [{"user": "u", "ts": EVENT["ts"], "object": o, "value": v} for o, v in cases]
    found = decode(messages, rules=rules)
    assert pick(found["events"], "type", "value") == [
        ("top-up", 5),
        ("canteen", 5),
        ("canteen", None),
    ]
    assert kinds(found) == ["no rule"]


def test_cards(tmp_path):
    cards = {
        "file": str(write(tmp_path, "cards.csv", "card,user\n01,ann\n2,ann\n")),
        "unknown": "keep",
    }
    found = decode([EVENT | {"user": card} for card in ("01", 2, "1", "z", None)], cards=cards)
    assert pick(found["events"], "user") == ["ann", "ann", "1", "z"]
    write(tmp_path, "cards.csv", "card,user\n01,ann\n01,bo\n")
    with pytest.raises(InputError, match="'01' to several users"):
        decode([EVENT], cards=cards)


def test_nested_columns_of_a_table():
    frame = pl.DataFrame([{"who": {"id": 7}, "ts": EVENT["ts"], "type": "a"}])
    assert pick(read(frame, user="who.id")["events"], "user") == ["7"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"encoding": "klingon"}, "input.encoding"),
        ({"preset": "mixpanel"}, "input.preset"),
        ({"user": {}}, "input.user"),
        ({"sources": [{"user": "a"}]}, r"input.sources\[0\].*match"),
        ({"sources": [{"match": "a", "usr": "a"}]}, r"input.sources\[0\].usr"),
        ({"profiles": {"timezone": "Mars"}}, "input.profiles.timezone"),
    ],
)
def test_bad_settings_are_named(layout, message):
    with pytest.raises(SettingsError, match=message):
        Config({"input": layout})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            DOORS + DOORS.partition("\n")[2] * 20,
            {
                "ts": "Date",
                "user": "CardNo",
                "type": "Describe",
                "object": "Address",
            },
        ),
        (
            MOODLE,
            {
                "ts": "Time",
                "date_order": "dmy",
                "user": "User full name",
                "type": "Event name",
                "object": "Event context",
            },
        ),
        (
            "Report\nStudent;Day;Clock;Amount\n2019000123;03/04/2026;8:15;2,5\n2019000124;03/15/2026;9:15;3\n",
            {
                "ts": ["Day", "Clock"],
                "date_order": "mdy",
                "user": "Student",
                "value": "Amount",
                "type": {"constant": "event"},
            },
        ),
        (
            "a,2026-03-02 08:15\nb,2026-03-02 08:16\na,2026-03-02 08:17\n",
            {
                "columns": ["column1", "column2"],
                "ts": "column2",
                "user": "column1",
                "type": {"constant": "event"},
            },
        ),
        (
            '{"user": {"id": 5}, "createdAt": 1772439300000, "action": "a\\"\\n[b]"}',
            {"ts": "createdAt", "user": "user.id", "type": "action"},
        ),
        ((EXAMPLES / "segment.jsonl").read_bytes(), {"preset": "segment"}),
    ],
    ids=["doors", "moodle", "two columns", "no header", "nested", "segment"],
)
def test_init_writes_settings_that_run(tmp_path, content, expected):
    path = write(tmp_path, "sample.txt", content)
    starter = starter_config(path)
    settings = tomllib.loads(starter.toml)
    assert settings["input"] == expected
    assert {f"input.{key}" for key in expected} | {"timezone"} == set(starter.guesses)
    features = habitus.run(path, config=settings | {"operators": ["features"]}).features
    assert features["user"].n_unique() == starter.users


def test_init_takes_the_date_order_from_the_whole_sample(tmp_path):
    text = "user,ts,type\n" + "u,03/04/2026,a\n" * 6000 + "u,03/13/2026,a\n"
    settings = tomllib.loads(starter_config(write(tmp_path, "a.csv", text)).toml)
    assert settings["input"] == {"date_order": "mdy"}


def test_init_asks_for_what_the_sample_leaves_in_doubt(tmp_path, habitus_cli):
    path = write(tmp_path, "a.csv", "user,ts,type\nu,03/04/2026,食堂\n", "gbk")
    with pytest.raises(InputError, match=r"input\.encoding"):
        starter_config(path)
    assert "set --date-order to" in habitus_cli("init", path, "--encoding", "gbk").stderr
    settings = tomllib.loads(starter_config(path, encoding="gbk", date_order="dmy").toml)
    assert settings["input"] == {"encoding": "gbk", "date_order": "dmy"}
    assert [*settings["behaviors"]] == ["食堂"]


def test_init_lets_a_term_that_is_under_way_go_on():
    days = [date(2025, 2, 3) + timedelta(n) for n in (*range(100), *range(200, 240))]
    events = pl.DataFrame({"ts": days, "user": "a", "type": "gate"})
    last = tomllib.loads(starter_config(events).toml)["terms"][-1]
    assert last["end"] == days[100] + timedelta(99)


def test_init_finds_terms_behaviours_and_places():
    days = [date(2025, 2, 3) + timedelta(n) for n in (*range(100), *range(200, 300))]
    rows = [{"user": u, "ts": day, "type": "gate", "object": "east"} for day in days for u in "ab"]
    settings = tomllib.loads(starter_config(pl.DataFrame(rows)).toml)
    assert pick(settings["terms"], "start", "end") == [(days[0], days[99]), (days[100], days[-1])]
    assert settings["behaviors"] == {"gate": {"features": ["count"]}}
    assert settings["friendship"] == {"types": ["gate"]}


def test_init_says_what_it_guessed_and_overwrites_nothing(tmp_path, habitus_cli):
    write(tmp_path, "logs.csv", MOODLE)
    assert "input.date_order" in habitus_cli("init", "logs.csv").stdout
    written = (tmp_path / "habitus.toml").read_text()
    assert "exists" in habitus_cli("init", "logs.csv", "--timezone", "Asia/Muscat").stderr
    assert (tmp_path / "habitus.toml").read_text() == written
