"""The dashboard, driven in headless Chromium."""

import csv
import json
import queue
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from habitus import simulator
from habitus.server import Tokens, replay_demo
from stream.config import Config
from tests.conftest import require
from tests.server.pushing import HOSTILE_IDS, events, push, status, until
from tools import services

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=services.require("chromium"))


@pytest.fixture
def page(browser):
    """A page on which a script error, a dialog or a request beyond loopback fails the test."""
    faults = []

    def note(text, is_fault=True):
        if is_fault:
            faults.append(text)

    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", note)
        page.on("dialog", lambda dialog: note(dialog.message))
        page.on("request", lambda sent: note(sent.url, "//127.0.0.1:" not in sent.url))
        yield page
    assert not faults


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def look_up(page, user):
    page.get_by_label("User id").fill(user)
    page.keyboard.press("Enter")


def exported(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    with download.value.path().open(newline="") as file:
        return list(csv.DictReader(file))


def test_every_page_says_what_it_lacks_when_empty(page, serve):
    page.goto(serve().server.url)
    for link, text in [
        ("Overview", "No events yet"),
        ("At risk", "No task has a model yet"),
        ("Overdue", "Nobody is overdue"),
        ("Network", "The network appears once"),
        ("API", "/v1/stream/{name}"),
    ]:
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator("main")).to_contain_text(text)
    look_up(page, "nobody")
    expect(page.locator("main")).to_contain_text("No such user")
    serve.stop_all()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_users_text_stays_text(page, serve):
    client, steady, markup = serve(), [f"u{n}" for n in range(20)], HOSTILE_IDS[1]
    rows = events([*steady, *HOSTILE_IDS], days=40) + events(steady, days=20, first_day=40)
    push(client, [row | {"type": markup} if row["type"] == "gate" else row for row in rows])
    client.post("/v1/events?wait=true", json={"user": markup})

    page.goto(client.server.url)
    expect(card(page, "Volume by event type")).to_contain_text(markup)
    expect(card(page, "Rejections")).to_contain_text("missing ts")
    page.get_by_role("link", name="Network").click()
    expect(page.locator(".ring")).to_contain_text(markup)
    page.get_by_role("link", name="Overdue").click()
    assert "'=1+1" in {row["user"] for row in exported(page)}
    listed = page.locator("td a").all_text_contents()
    for user in HOSTILE_IDS:
        page.locator("td a").nth(listed.index(user)).click()
        expect(card(page, "Rates")).to_contain_text(markup)
        assert page.locator("h1").text_content() == user
        assert page.locator("main script, main img").count() == 0
        page.get_by_role("link", name="Overdue").click()
        expect(page.locator("h1")).to_have_text("Overdue")


def test_a_token_is_asked_for_and_kept_out_of_addresses(page, serve):
    reading, pushing = "read-0123456789abcdef", "push-0123456789abcdef"
    page.goto(serve(tokens=Tokens(read=[reading], push=[pushing])).server.url)
    addresses = []
    page.on("request", lambda sent: addresses.append(sent.url))
    for token, text in [(pushing, "lacks the read right"), (reading, "Healthy")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(text)
    assert reading not in "".join([*addresses, page.url])


def test_another_site_can_neither_read_nor_write_nor_frame(page, serve, tmp_path):
    client = serve()
    push(client, events(["ann"]))
    (tmp_path / "index.html").write_text(f'<iframe src="{client.server.url}"></iframe>')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        Thread(target=other.serve_forever).start()
        try:
            page.goto(f"http://127.0.0.1:{other.server_port}")
        finally:
            other.shutdown()
    outcomes = page.evaluate(
        """([url, body]) => Promise.allSettled([
            fetch(`${url}/v1/users/ann`),
            fetch(`${url}/v1/users/ann`, {method: "DELETE"}),
            fetch(`${url}/v1/events`, {method: "POST", body, mode: "no-cors"}),
            fetch(`${url}/v1/events`, {
                method: "POST", body, headers: {"Content-Type": "application/json"}}),
        ]).then((results) => results.map((result) => result.status))""",
        [client.server.url, json.dumps(events(["bob"]))],
    )
    assert outcomes == ["rejected"] * 4
    assert page.frames[1].locator("nav").count() == 0
    push(client, events(["ann"], first_day=1))
    assert status(client)["input"]["read"] == 6
    assert client.get("/v1/users/ann").status_code == 200


def test_the_demo_moves_and_shows_scores(page, tmp_path):
    pytest.importorskip("torch")
    campus = simulator.simulate(120, 14, 3)
    settings = tomllib.loads(campus.config)
    quick = {"training": {"members": 1, "max_epochs": 1}}
    config = Config(settings | {"tasks": {"grade": settings["tasks"]["grade"] | quick}})
    started = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        replay = pool.submit(
            replay_demo, campus, config, tmp_path, port=0, day_s=20, on_start=started.put
        )
        until(lambda: replay.done() or not started.empty(), patience_s=600)
        server = replay.result() if replay.done() else started.get()
        try:
            page.goto(server.url)
            expect(card(page, "Next actions")).to_contain_text("sim-")
            expect(card(page, "Live accuracy")).to_contain_text("next-action")
            expect(card(page, "Models")).to_contain_text("serving")
            until(lambda: httpx.get(f"{server.url}/v1/risk/grade").json())
            page.get_by_role("link", name="At risk").click()
            risks = [float(row["p_risk"]) for row in exported(page)]
            assert len(risks) > 100
            assert risks == sorted(risks, reverse=True)
            page.locator("td a").first.click()
            expect(card(page, "Daily features")).to_be_visible()
            expect(card(page, "grade")).to_contain_text("What moved the prediction")
        finally:
            server.stop.set()
    replay.result()
