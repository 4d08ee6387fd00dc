import json
import subprocess
import sys

from tools.services import free_port

PROGRAM = """
import logging
from habitus.monitoring import set_up_logs
set_up_logs("json")
logging.getLogger("uvicorn.access").info("GET /v1/users/someone")
logging.getLogger("stream.kafka").info("%s", 'two\\nlines "quoted" \\udc80')
raise ValueError("why")
"""


def test_each_record_is_one_json_line_and_libraries_are_silent():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    first, second = map(json.loads, done.stderr.splitlines())
    assert first.pop("time").endswith("Z")
    message = 'two\nlines "quoted" \\udc80'
    assert first == {"level": "INFO", "logger": "stream.kafka", "message": message}
    assert second["exception"].endswith("ValueError: why")


def test_the_last_error_is_json_too_and_keeps_the_password_out(habitus_cli):
    state = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    done = habitus_cli("status", "--state", state, env={"HABITUS_LOG_FORMAT": "json"})
    assert done.returncode == 1
    assert json.loads(done.stderr)["message"].startswith("cannot reach Redis at 127.0.0.1")
    assert "hunter2" not in done.stderr
