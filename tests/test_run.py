"""`habitus run`, `user`, `simulate` and the Python API, as users call them."""

import json
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import habitus
from state.embedded import EmbeddedStore
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Folder

OUTPUTS = ("next-action", "features", "friendships", "activity", "rates", "rejected")
DATA_SETS = ("campus", "checkins", "courses", "messages", "moodle", "phones", "retail")


@pytest.fixture(scope="module")
def campus():
    return habitus.simulate(students=90, days=28, seed=3)


def read(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path).to_dicts()
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_format_gives_the_same_records(campus, tmp_path, habitus_cli):
    expected = habitus.run(campus.events(), config=tomllib.loads(campus.config))
    for given, wanted in (("jsonl", "parquet"), ("csv", "jsonl"), ("parquet", "jsonl")):
        events = campus.write(tmp_path, given)  # Its habitus.toml is picked up by default.
        done = habitus_cli("run", events, "--out", "out", "--format", wanted, "--json")
        assert json.loads(done.stdout)["records"] == expected.summary.records
        for name in OUTPUTS:
            records = getattr(expected, name.replace("-", "_")).to_dicts()
            assert read(tmp_path / "out" / f"{name}.{wanted}") == records


def test_a_folder_is_read_without_the_outputs_in_it(tmp_path, habitus_cli):
    (tmp_path / "e.csv").write_text("user,ts,type\nu,2025-01-01,t\n")
    for _ in range(2):
        done = habitus_cli("run", ".", "--out", "out", "--state", "state", "--json")
        assert json.loads(done.stdout)["read"] == 1
    for private in ("state/habitus.sqlite", "out", "out/next-action.jsonl"):
        assert (tmp_path / private).stat().st_mode & 0o077 == 0
    assert habitus.user(" u ", state=tmp_path / "state")["user"] == "u"


def test_pandas_frames_are_taken(campus):
    events = campus.events()
    assert_frame_equal(habitus.run(events.to_pandas()).features, habitus.run(events).features)


def test_a_bad_line_is_rejected_and_the_rest_is_processed(tmp_path, habitus_cli):
    good = '{"user": "[b]\\u001b", "ts": "2025-01-01T09:00:00Z", "type": "t"}'
    (tmp_path / "e.jsonl").write_text(f'{good}\n{{"user": \n\n{good}\n')
    done = habitus_cli("run", "e.jsonl", "--out", "out", "--state", "state")
    assert done.returncode == 0
    assert "Read 3 rows" in done.stdout
    assert "not JSON (1)" in done.stdout
    (rejected,) = read(tmp_path / "out" / "rejected.jsonl")
    assert (rejected["source"], rejected["raw"]) == ("e.jsonl line 2", '{"user": ')
    assert len(read(tmp_path / "out" / "next-action.jsonl")) == 2
    assert "User [b]\\x1b" in habitus_cli("user", "[b]\x1b", "--state", "state").stdout


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_overlapping_exports_without_ids_count_once(campus, tmp_path, format):
    config, events = Config(tomllib.loads(campus.config)), campus.events().drop("id")
    day = pl.col("ts").dt.date().rank("dense")
    store = EmbeddedStore(tmp_path / "state.sqlite")

    def run(part, store, final=False):
        with Folder(tmp_path / "out", format, []) as sink:
            return runner.run([part], {}, config, sink, store, final=final)

    class Dying(EmbeddedStore):
        def commit(self, *commits):
            raise KeyboardInterrupt

    run(events.filter(day <= 12), store)
    with pytest.raises(KeyboardInterrupt):  # Its outputs are in place, but not its state.
        run(events.filter(day >= 10), Dying(tmp_path / "state.sqlite"))
    summary = run(events.filter(day >= 10), store, final=True)
    assert summary.duplicates == len(events.filter(day.is_between(10, 12)))
    expected = habitus.run(events, config=config.table)
    for name in OUTPUTS:
        records = getattr(expected, name.replace("-", "_")).to_dicts()
        assert read(tmp_path / "out" / f"{name}.{format}") == records


def test_a_run_from_nothing_spares_the_records_of_many_nights(tmp_path):
    for parent in ("", "first night"):
        with Folder(tmp_path, "jsonl", []) as sink:
            sink.open({"counts": {"n": pl.Int64}}, parent=parent)
            sink.write("counts", pl.DataFrame({"n": [1]}))
            sink.finish()
    with (
        pytest.raises(habitus.HabitusError, match="--state"),
        Folder(tmp_path, "jsonl", []) as sink,
    ):
        sink.open({"counts": {"n": pl.Int64}}, parent="")
    assert len(read(tmp_path / "counts.jsonl")) == 2


def test_erasing_a_mistyped_id_says_so(tmp_path, habitus_cli):
    event = pl.DataFrame({"user": ["ann"], "ts": "2025-01-01", "type": "t"})
    habitus.run(event, config={"operators": ["features"]}, state=tmp_path)
    done = habitus_cli("erase", "Ann", "--state", tmp_path)
    assert done.returncode == 0
    assert "No user 'Ann' was known" in done.stdout + done.stderr
    assert habitus.user("ann", state=tmp_path)


def test_a_second_run_keeps_out_of_a_folder_that_is_being_written(tmp_path):
    with Folder(tmp_path, "jsonl", []) as first:
        first.open({"counts": {"n": pl.Int64}}, parent="")
        first.write("counts", pl.DataFrame({"n": [1]}))
        with (
            pytest.raises(habitus.HabitusError, match="another run"),
            Folder(tmp_path, "jsonl", []),
        ):
            pass
        first.finish()
    with Folder(tmp_path, "jsonl", []):
        assert read(tmp_path / "counts.jsonl") == [{"n": 1}]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_when_writing_parquet(tmp_path):
    with Folder(tmp_path, "parquet", []) as sink:
        sink.open({"counts": {"n": pl.Int64}}, parent="")
        (tmp_path / ".unfinished" / "counts.0").symlink_to("/dev/full")
        sink.write("counts", pl.DataFrame({"n": range(10_000)}))
        with pytest.raises(habitus.HabitusError, match="No space left"):
            sink.finish()


def test_wide_records_are_written_in_short_row_groups(tmp_path):
    rows = pl.DataFrame({"vector": np.arange(3000.0).repeat(1000).reshape(3000, -1)})
    with Folder(tmp_path, "parquet", []) as sink:
        sink.open({"wide": rows.schema}, parent="")
        for part in rows.iter_slices(500):
            sink.write("wide", part)
        sink.finish()
    assert pq.read_metadata(tmp_path / "wide.parquet").num_row_groups > 1
    assert_frame_equal(pl.read_parquet(tmp_path / "wide.parquet"), rows)


def test_a_lookup_needs_no_settings_and_changes_nothing(campus, tmp_path):
    results = habitus.run(
        campus.events(), config=tomllib.loads(campus.config), state=tmp_path, final=True
    )
    user = results.friendships["user"][-1]
    stored = (tmp_path / "habitus.sqlite").read_bytes()
    described = habitus.user(user, state=tmp_path)
    assert (tmp_path / "habitus.sqlite").read_bytes() == stored

    def last(records, *fields):
        return records.filter(user=user).select(fields).row(-1, named=True)

    assert described["features"][-1] == last(results.features, "day", "behaviors")
    assert described["next_action"] == last(results.next_action, "actions", "p")
    assert described["activity"]["p"] == last(results.activity, "p")["p"]
    assert results.friendships["friend"][-1] in [friend["user"] for friend in described["friends"]]
    assert habitus.user("nobody", state=tmp_path) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "absent.csv", "--out", "out"), "absent.csv"),
        (("run", "features.jsonl", "--out", "."), "would be overwritten"),
        (("run", "features.jsonl", "--out", "features.jsonl"), "features.jsonl"),
        (("run", "-", "--out", "o", "--profiles", "a", "--profiles=b"), "--profiles: give it once"),
        (("user", "u", "--state", "absent"), "no state in absent"),
        (("run", "-", "--out", "o", "--state", "localhost:6379"), "such as redis://"),
        (("user", "u", "--state", "redis:/:hunter2@localhost"), "such as redis://"),
        (("tail", "rejected", "--kafka", "me:hunter2@localhost:1"), "belongs under [kafka]"),
        (("simulate", "--out", "."), "holds other files"),
        (("simulate", "--students", "0"), "--students must be"),
    ],
)
def test_a_mistake_gives_one_line(tmp_path, habitus_cli, arguments, message):
    (tmp_path / "features.jsonl").write_text('{"user": 1, "ts": "2025-01-01", "type": "t"}')
    done = habitus_cli(*arguments)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert message in line
    assert "hunter2" not in line


@pytest.mark.parametrize("name", DATA_SETS)
@pytest.mark.parametrize("configured", [True, False])
def test_public_data_runs(data, name, configured):
    events = data / name / "events.parquet"
    results = habitus.run(events, config=data / name / "habitus.toml" if configured else None)
    count = pl.scan_parquet(events).select(pl.len()).collect().item()
    assert results.summary.applied == results.next_action["id"].n_unique() == count
    assert results.features["version"].sum() == count
    assert results.activity["p"].is_between(0, 1).all()
