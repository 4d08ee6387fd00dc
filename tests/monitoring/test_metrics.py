import subprocess
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

import habitus
from habitus.monitoring import metrics_text
from habitus.monitoring.metrics import MOST_LABELS, counter
from state.connect import open_store
from stream.status import read_status
from tests.conftest import require
from tests.monitoring.examples import status

AWKWARD = ["<script>", "=1+1", "a/b c", 'x"} 1\nhabitus_healthy 0', "back\\slash", "图书馆"]


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


def volume(today, usual):
    return {"today": today, "usual_by_now": usual / 2, "yesterday": usual, "usual": usual}


def test_figures_come_through_and_unknown_ones_are_left_out():
    found = samples(metrics_text(status()))
    assert found["habitus_input_rejected_total",] == 5
    assert found["habitus_rejections_total", "no user"] == 4
    assert found["habitus_source_lag_messages", "0", "habitus.events"] == 12
    assert found["habitus_watermark_timestamp_seconds",] == 86_400
    assert found["habitus_reader_behind_seconds", "live"] == 1.5
    assert not any("daily" in key for key in found)


def test_an_advantage_is_positive_when_the_model_is_better():
    found = samples(metrics_text(status()))
    assert found["habitus_accuracy_advantage", "top-1", "next-action"] == -0.25
    assert found["habitus_accuracy_advantage", "log-loss", "forecast"] == 0.25


def test_without_a_status_the_callers_metrics_remain():
    found = samples(metrics_text(None, [counter("pushes", "Pushes.", 3)]))
    own = {key: value for key, value in found.items() if key[0].startswith("habitus")}
    assert own == {("habitus_status_up",): 0, ("habitus_pushes_total",): 3}


def test_event_types_stay_text():
    text = metrics_text(status(volume=dict.fromkeys(AWKWARD, volume(1, 2))))
    found = samples(text)
    assert {key[1] for key in found if key[0] == "habitus_volume_today"} == set(AWKWARD)
    assert found["habitus_healthy",] == 1
    require("promtool")
    linted = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert linted.returncode == 0, linted.stderr


def test_series_are_bounded_and_a_quiet_type_keeps_its_own():
    types = {f"t{n}": volume(5, 5) for n in range(5000)}
    types |= {"quiet": volume(0, 900), "x" * 10_000: volume(999, 999)}
    found = samples(metrics_text(status(volume=types)))
    kept = [key[1] for key in found if key[0] == "habitus_volume_today"]
    assert len(kept) == MOST_LABELS
    assert kept[0] == "quiet"


def test_a_real_state_is_rendered_and_names_no_user(tmp_path):
    events = tmp_path / "events.csv"
    rows = (f"someone,2026-03-{day:02}T{h}:00,gym" for day in range(1, 6) for h in (10, 11, 12))
    events.write_text("\n".join(["user,ts,type", *rows, "someone,never,gym"]))
    habitus.run(events, state=tmp_path / "state", config={"operators": []})
    with closing(open_store(tmp_path / "state", "habitus")) as store:
        text = metrics_text(read_status(store))
    assert samples(text)["habitus_input_applied_total",] == 15
    assert samples(text)["habitus_input_rejected_total",] == 1
    assert samples(text)["habitus_volume_yesterday", "gym"] == 3
    assert b"someone" not in text
