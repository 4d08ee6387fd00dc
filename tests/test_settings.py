import re

import polars as pl
import pytest
import typer

import habitus
from habitus.cli.commands import app
from state.errors import SettingsError
from stream.config import load_config

EVENTS = habitus.simulate(students=3, days=1).events()


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"timezone": "+05:30"}, "timezone"),
        ({"time_zone": "UTC"}, "time_zone"),
        ({"lateness": "soon"}, "lateness"),
        ({"late_horizon": 7}, "late_horizon"),
        ({"operators": ["telepathy"]}, "operators"),
        ({"namespace": "a b"}, "namespace"),
        ({"live_readers": 0}, "live_readers"),
        ({"session_timeout": "2m"}, "session_timeout"),
        ({"terms": [{"name": "1", "start": "2026-02-01", "end": "2026-01-01"}]}, "terms[0].end"),
        ({"behaviors": {"gym": {"features": ["mean"]}}}, "behaviors.gym.features[0]"),
        ({"behaviors": {"gym": {"hours": [24]}}}, "behaviors.gym.hours[0]"),
        ({"behaviors": {"gym": {"features": ["sum_by_slot"]}}}, "behaviors.gym.slots"),
        ({"behaviors": {"gym": {"slots": ["10:00", "09:00"]}}}, "behaviors.gym.slots"),
        ({"tasks": {"grade": {"kind": "ranking"}}}, "tasks.grade.kind"),
        ({"friendship": {"windw": "1m"}}, "friendship.windw"),
        ({"friendship": {"threshold": "high"}}, "friendship.threshold"),
        ({"sequence": {"symbol": "object"}}, "sequence.symbol"),
        ({"activity": {"min_value": "lots"}}, "activity.min_value"),
        ({"input": {"encoding": "klingon"}}, "input.encoding"),
        ({"kafka": {"username": "alone"}}, "kafka.password"),
    ],
)
def test_a_bad_setting_names_its_key(config, key):
    with pytest.raises(SettingsError, match=f"^{re.escape(key)}: "):
        habitus.run(EVENTS, config=config)


def test_variables_override_the_file(tmp_path, monkeypatch):
    (tmp_path / "h.toml").write_text('timezone = "UTC"\n[friendship]\nwindow = "1m"\n', "utf-8-sig")
    monkeypatch.setenv("HABITUS_TIMEZONE", "Asia/Tokyo")
    monkeypatch.setenv("HABITUS_OPERATORS", '["features"]')
    monkeypatch.setenv("HABITUS_FRIENDSHIP_ONCE_PER_DAY", "false")
    monkeypatch.setenv("HABITUS_KAFKA", "127.0.0.1:9092")
    for ending in ("SERVICE_HOST", "PORT", "PORT_9092_TCP_ADDR"):
        monkeypatch.setenv(f"HABITUS_KAFKA_{ending}", "set by Kubernetes for its service")
    config = load_config(tmp_path / "h.toml")
    assert (config.settings.timezone, config.engine.operators) == ("Asia/Tokyo", ("features",))
    assert config.settings.sections == {"friendship": {"window": "1m", "once_per_day": "false"}}


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("HABITUS_TIME_ZONE", "did you mean HABITUS_TIMEZONE"),
        ("HABITUS_ADMIN_TOKN", "did you mean HABITUS_ADMIN_TOKEN"),
        ("HABITUS_METRICS_PORT", "HABITUS_METRICS_PORT: no such variable"),
        ("HABITUS_KAFKA_PASSWRD", "kafka.passwrd: no such setting"),
    ],
)
def test_a_misspelt_variable_is_named_without_its_value(monkeypatch, variable, message):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(SettingsError, match=message) as caught:
        load_config(None)
    assert "hunter2" not in str(caught.value)


def test_the_variables_of_options_are_no_settings(monkeypatch):
    root = typer.main.get_command(app)
    for option in (p for command in (root, *root.commands.values()) for p in command.params):
        if option.envvar:
            monkeypatch.setenv(option.envvar, "given")
    assert load_config(None).table == {}


def test_a_password_travels_over_tls_unless_that_is_turned_off():
    login = {"username": "habitus", "password": "hunter2"}
    assert load_config({"kafka": login}).engine.kafka.protocol == "SASL_SSL"
    assert load_config({"kafka": login | {"tls": False}}).engine.kafka.protocol == "SASL_PLAINTEXT"


def test_without_settings_a_run_carries_on_with_those_of_the_state(tmp_path):
    config = {"timezone": "Asia/Tokyo", "operators": ["features"], "input": {"user": "card"}}
    event = pl.DataFrame({"card": ["7"], "ts": "2026-03-02T20:00:00Z", "type": "gate"})
    habitus.run(event, config=config, state=tmp_path)
    results = habitus.run(event.with_columns(card=pl.lit("8")), state=tmp_path, final=True)
    assert results.features.sort("user").select("user", "day").rows() == [
        ("7", "2026-03-03"),
        ("8", "2026-03-03"),
    ]


def test_card_tables_are_found_beside_the_settings(tmp_path):
    (tmp_path / "h.toml").write_text(
        '[input]\ncards.file = "a.csv"\n[[input.sources]]\nmatch = "gate*"\ncards.file = "b.csv"\n'
    )
    layout = load_config(tmp_path / "h.toml").engine.input.layout
    files = [layout(source).cards.file for source in ("loans.csv", "gate.csv")]
    assert files == [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]

    (tmp_path / "h.toml").write_text("input.cards.file = 3")
    with pytest.raises(SettingsError, match=r"^input\.cards\.file: "):
        load_config(tmp_path / "h.toml")


def test_secrets_stay_out_of_what_is_stored_or_shown():
    config = load_config({"kafka": {"username": "habitus", "password": "hunter2"}})
    assert "hunter2" not in f"{config.table} {config.engine}"


def test_a_file_that_is_not_toml_is_named(tmp_path):
    (tmp_path / "h.toml").write_text("timezone = UTC")
    with pytest.raises(SettingsError, match=r"h\.toml is not valid TOML.*line 1"):
        load_config(tmp_path / "h.toml")
