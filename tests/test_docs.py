"""The manual as a reader meets it: examples run, settings load, and commands and links exist."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from habitus.cli.commands import app
from stream.config import Config
from stream.engine.reader import Reader
from tests.conftest import require
from tools.services import free_port

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)
WALK_THROUGH = "docs/getting-started.md"
SET_UP = re.compile(
    r"^(make|pip|docker|kubectl|\. \.venv/|.*-m (venv|benchmarks))(.*\\\n)*.*\n",
    re.M,
)
PATIENCE_S = 600


def tokens(page):
    blocks = MarkdownIt().enable("table").parse((ROOT / page).read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def fenced(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def examples(page):
    """Return the page's shell and Python blocks as shell text, less what installs or measures."""
    texts = (
        SET_UP.sub("", block.content)
        if block.info == "sh"
        else f"python - <<'PYTHON'\n{block.content}PYTHON\n"
        for block in fenced(page, "sh", "python")
    )
    return [text for text in texts if text]


def is_groundwork(text):
    """Say whether a block of the walk-through makes the campus's files or state."""
    return "campus/" in text


def run_examples(texts, folder, addresses):
    """Run them in one shell. Each command must succeed, and each background job stay up."""
    script = "".join(texts)
    require(*re.findall(r"^(kcat|prometheus) ", script, re.M))
    ports = {default: str(free_port()) for default in ("8700", "8701", "9090")} | addresses
    script = script.replace("habitus serve", "habitus serve --port 8700")
    script = script.replace("curl ", "curl --fail --noproxy '*' ")
    script = re.sub(r"\b(8700|8701|9090|9092|6379)\b", lambda port: ports[port[0]], script)
    script += f"test $(jobs -rp | wc -l) -eq {len(re.findall(r' &( +#.*)?$', script, re.M))}\n"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HABITUS_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    log = folder / "examples.log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euxo", "pipefail", "-c", f"trap 'kill -9 $(jobs -p) || :' EXIT\n{script}"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        shell.wait(PATIENCE_S)
    finally:
        if shell.poll() is None:
            os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        print(log.read_text())
    assert shell.returncode == 0
    return log.read_text()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """Where the reader stands after the walk-through from CSV exports, which other pages use."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "deploy/prometheus", folder / "deploy/prometheus")
    run_examples([text for text in examples(WALK_THROUGH) if is_groundwork(text)], folder, {})
    return folder


def test_the_walk_through_scores_every_student(clone):
    assert len((clone / "out/scores.jsonl").read_text().splitlines()) == 300


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples_run(page, clone, tmp_path, request):
    texts = [text for text in examples(page) if page != WALK_THROUGH or not is_groundwork(text)]
    addresses = {}
    if any(":9092" in text for text in texts):
        kafka, redis = map(request.getfixturevalue, ("kafka", "redis"))
        addresses = {"9092": str(kafka.port), "6379": str(redis.port)}
    output = run_examples(texts, shutil.copytree(clone, tmp_path / "clone"), addresses)
    assert "Traceback" not in output


@pytest.mark.parametrize("page", [page for page in PAGES if fenced(page, "toml")])
def test_settings_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in fenced(page, "toml"):
        for name in re.findall(r"\w+\.pem", block.content):
            (tmp_path / name).touch()
        table = tomllib.loads(block.content)
        if "username" in table.get("kafka", {}):
            table["kafka"]["password"] = "from its variable"
        config = Config(table)
        for name in config.readers:
            Reader(name, config)  # Operators check their own sections.


def options_of(command):
    return {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(page):
    root = typer.main.get_command(app)
    every_option = options_of(root).union(*map(options_of, root.commands.values()))
    of_benchmarks = "".join(path.read_text() for path in ROOT.glob("benchmarks/*.py"))
    for token in tokens(page):
        if token.type not in ("fence", "code_block", "code_inline") or token.info not in ("", "sh"):
            continue
        text = token.content.replace("\\\n", " ")
        for name, rest in re.findall(
            r"(?:^|until |server )habitus ([a-z]+)([^#;|\n]*)", text, re.M
        ):
            assert name in root.commands, text
            assert set(re.findall(r"--[\w-]+", rest)) <= options_of(root.commands[name]), text
        if alone := re.match(r"--[\w-]+", text):
            assert alone[0] in every_option or f'"{alone[0]}"' in of_benchmarks


def anchors(page):
    found = tokens(page)
    titles = (found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for token in tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", PAGES)
def test_no_page_installs_by_name(page):
    """Habitus is not on PyPI, where anyone could take the name."""
    assert not re.search(r"habitus\[|install ['\"]?habitus", (ROOT / page).read_text())
