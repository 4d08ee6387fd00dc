import json
import subprocess
import sys


def test_the_demo_runs_without_the_train_extra_and_says_how_to_add_it(tmp_path):
    program = "import sys; sys.modules['torch'] = None; from habitus.cli import main; main()"
    command = [sys.executable, "-c", program, "demo", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "pip install '.[train]'" in result.stderr
    shown = json.loads(result.stdout)
    assert shown["summary"]["applied"] == shown["summary"]["read"] > 0
    assert shown["friendship_precision"] > 0.8
    assert shown["student"]["friends"]
    assert shown["tasks"] == []
