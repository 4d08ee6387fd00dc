"""deploy/ is checked with tools that need no Docker engine, and against the product itself."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from habitus.cli.commands import app
from habitus.monitoring import metrics_text
from habitus.monitoring.worker_health import WorkerHealth
from stream.config import load_config
from tests.conftest import require
from tests.monitoring.examples import status

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MANUAL = (ROOT / "docs/operating.md").read_text()
ALERTS = (DEPLOY / "prometheus/alerts.yml").read_text()
SECRETS = ["REDIS_PASSWORD", "HABITUS_PUSH_TOKEN", "HABITUS_READ_TOKEN", "HABITUS_ADMIN_TOKEN"]
COMMANDS = typer.main.get_command(app)
MANIFESTS = [
    manifest
    for name in yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["resources"]
    for manifest in yaml.safe_load_all((DEPLOY / name).read_text())
]


def check(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def compose_config(secrets, folder):
    require("docker-compose")
    (variables := folder / ".env").write_text("".join(f"{name}=secret\n" for name in secrets))
    return subprocess.run(
        ["docker-compose", "--env-file", variables, "-f", DEPLOY / "compose.yaml", "config"],
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )


def check_container(arguments, variables):
    """Parse a container's command as `habitus` would, with its environment."""
    name, *rest = arguments
    command = COMMANDS.commands[name]
    known = {parameter.envvar for parameter in (*COMMANDS.params, *command.params)}
    assert set(variables) <= known | set(SECRETS)
    with pytest.MonkeyPatch.context() as patch:
        for variable in known & set(variables):
            patch.setenv(variable, "value")
        given = command.make_context(name, rest).params
    assert "host" not in given or "HABITUS_READ_TOKEN" in variables
    assert (
        "task" not in given or given["task"] in load_config(DEPLOY / "habitus.toml").settings.tasks
    )
    return given


def test_prometheus_accepts_its_settings_and_the_alerts_fire_as_meant():
    require("promtool")
    check("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    check("promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml")
    cases = Path(__file__).with_name("alerts_test.yml")
    check("promtool", "test", "rules", cases)
    alerts = set(re.findall(r"alert: (\w+)", ALERTS))
    assert alerts == set(re.findall(r'alertname="(\w+)"', cases.read_text()))
    assert alerts == set(re.findall(r"`(Habitus\w+)`", MANUAL))


def test_the_manual_lists_the_metrics_that_exist_and_alerts_use_no_others():
    text = (metrics_text(status()) + WorkerHealth().metrics_text()).decode()
    exported = set(re.findall(r"# TYPE (habitus_\w+)", text))
    assert set(re.findall(r"\bhabitus_\w+", ALERTS)) <= exported
    assert set(re.findall(r"\bhabitus_(?!http_)\w+", MANUAL)) == exported


def test_the_dockerfile_is_clean_and_no_image_runs_as_root():
    check(Path(sysconfig.get_path("scripts"), "hadolint"), DEPLOY / "Dockerfile")
    images = (DEPLOY / "Dockerfile").read_text().split("\nFROM base")[1:]
    assert [image.split()[-2:] for image in images] == [["USER", "10001:10001"]] * 2


def test_compose_runs_real_commands_and_publishes_on_loopback_only(tmp_path):
    done = compose_config(SECRETS, tmp_path)
    assert done.returncode == 0, done.stderr
    services = yaml.safe_load(done.stdout)["services"]
    for name in ("worker", "server", "scorer"):
        check_container(services[name]["command"], services[name]["environment"])
    # Versions of Compose print ports in different forms.
    written = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    hosts = [port.split(":")[0] for service in written for port in service.get("ports", [])]
    assert hosts == ["127.0.0.1"] * 3


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing, tmp_path):
    done = compose_config(set(SECRETS) - {missing}, tmp_path)
    assert done.returncode != 0
    assert "set it in deploy/.env" in done.stderr


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda m: m["metadata"]["name"] + m["kind"])
def test_kubernetes_manifests_fit_the_schema_and_run_real_commands(manifest):
    kubernetes_validate.validate(manifest, "1.34", strict=True)
    if manifest["kind"] == "Deployment":
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        given = check_container(container["args"], [each["name"] for each in container["env"]])
        for port in container.get("ports", []):
            assert port["containerPort"] == given.get("metrics_port", given.get("port"))
