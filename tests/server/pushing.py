"""Events for the server's tests, and ways to send and follow them."""

import json
import time
from urllib.parse import quote

START_S = 1_767_571_200  # 2026-01-05
JSON_LINES = {"Content-Type": "application/x-ndjson"}
HOSTILE_IDS = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "=1+1",
    "a/b c",
    "50%2F?#&",
    "..",
    "line",
    "line\n2",
    "9007199254740993",
    "学生",
]


def events(users, days=1, first_day=0):
    """Everyone visits three places a day, together."""
    return [
        {
            "id": f"{day}-{kind}",
            "user": user,
            "ts": START_S + day * 86400 + (9 + 3 * step) * 3600 + number,
            "type": kind,
            "object": kind,
        }
        for day in range(first_day, first_day + days)
        for step, kind in enumerate(["gate", "canteen", "library"])
        for number, user in enumerate(users)
    ]


def push(client, rows, wait=True):
    body = "\n".join(map(json.dumps, rows))
    answer = client.post("/v1/events", content=body, headers=JSON_LINES, params={"wait": wait})
    assert answer.json() == {"accepted": len(rows), "rejected": []}


def user_path(user):
    return f"/v1/users/{quote(user, safe='')}"


def status(client):
    return client.get("/v1/status").json()


def until(condition, patience_s=120):
    deadline_s = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.1)
    return value


def messages(response):
    """Yield the kind and the data of each server-sent event."""
    kind = "message"
    for line in response.iter_lines():
        if line.startswith("event: "):
            kind = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield kind, json.loads(line.removeprefix("data: "))
            kind = "message"
