import pytest

from habitus.server import Tokens, running, serving
from state.errors import SettingsError
from stream.config import Config
from tests.server.pushing import events, push, status

TOKENS = {right: f"{right}-0123456789abcdef" for right in ("push", "read", "admin")}
ENVIRONMENT = {f"HABITUS_{right.upper()}_TOKEN": token for right, token in TOKENS.items()}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.example"])
def test_any_address_but_loopback_needs_tokens(host, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "listen", lambda *_: pytest.fail("it would have listened"))
    with (
        pytest.raises(SettingsError, match="needs tokens"),
        serving(Config({}), tmp_path, host=host),
    ):
        pass
    assert not any(tmp_path.iterdir())
    Tokens.from_environment(ENVIRONMENT).check_address(host)


def test_a_short_token_is_refused_without_being_shown():
    with pytest.raises(SettingsError, match="HABITUS_READ_TOKEN: expected 16") as refusal:
        Tokens.from_environment({"HABITUS_READ_TOKEN": f"{TOKENS['read']}, secret"})
    assert "secret" not in str(refusal.value)


def test_every_route_needs_its_own_right(serve):
    client = serve(tokens=Tokens.from_environment(ENVIRONMENT))
    routes = [
        (method, path.format(id="ann", name="nothing", task="none"))
        for path, methods in client.get("/openapi.json").json()["paths"].items()
        for method in methods
        if path not in ("/healthz", "/readyz")
    ]
    assert len(routes) > 10
    for method, path in routes:
        needed = {"post": "push", "get": "read", "delete": "admin"}[method]
        assert client.request(method, path).status_code == 401
        for right, token in (TOKENS | {"unknown": "x" * 21}).items():
            answer = client.request(method, path, headers={"Authorization": f"Bearer {token}"})
            if right in (needed, "admin"):
                assert answer.status_code in (200, 404, 415, 422), (path, answer.text)
            else:
                assert answer.status_code == (401 if right == "unknown" else 403), path
    assert [client.get(path).status_code for path in ("/", "/healthz", "/readyz")] == [200] * 3


def test_requests_of_other_sites_are_refused(serve):
    client = serve()
    push(client, events(["ann"]))
    for headers in [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:8700"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ]:
        answers = [
            client.get("/v1/users/ann", headers=headers),
            client.options("/v1/events", headers=headers),
            client.delete("/v1/users/ann", headers=headers),
            client.post("/v1/events?wait=true", json=events(["bob"]), headers=headers),
        ]
        assert [answer.status_code for answer in answers] == [403] * 4, headers
    assert status(client)["input"]["read"] == 3
    for headers in [{"Host": "localhost:1"}, {"Host": "[::1]"}, {"Origin": client.server.url}]:
        assert client.get("/v1/users/ann", headers=headers).status_code == 200


def test_a_link_from_another_site_opens_a_dashboard_that_cannot_be_framed(serve):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    page = serve().get("/", headers=link)
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
