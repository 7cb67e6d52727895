"""The classifier's main uses, in an environment without extras: python tests/plain_install.py

It needs nothing but everlearn's own dependencies, so it is a script, which `make test` runs.
"""

import importlib.util
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory

import tiny_dinov2

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "everlearn"]
MOST_MEGABYTES = 600


def everlearn(line, status=0):
    done = subprocess.run([*COMMAND, *line.split()], capture_output=True, text=True)
    assert done.returncode == status, f"everlearn {line}\n{done.stderr}"
    return done.stdout + done.stderr * bool(status)


def labels(line):
    return [each["top"][0]["label"] for each in json.loads(everlearn(f"predict {line} --json"))]


def check_environment():
    assert not any(map(importlib.util.find_spec, ("torch", "scipy", "sklearn", "matplotlib")))
    files = (path for path in Path(sys.prefix).rglob("*") if not path.is_symlink())
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    assert megabytes <= MOST_MEGABYTES, megabytes
    for line in (
        "run demo",
        "learn m parts/monday --method mufan",
        "learn m parts/monday --encoder resnet18",
    ):
        assert "research" in everlearn(line, status=2)
    exec("from everlearn import *", names := {})
    assert "Classifier" in names
    return megabytes


def check_commands():
    everlearn("suggest fast.everlearn parts/monday --fast --count 3")
    everlearn("learn fast.everlearn parts/monday parts/tuesday --fast")
    everlearn("export fast.everlearn fast.onnx")
    for model in ("fast.everlearn", "fast.onnx"):
        assert labels(f"{model} parts/inbox")[:2] == ["bolt", "gear"]
    tiny_dinov2.write_weights("tiny")
    everlearn("learn m parts/monday --set model.encoder_weights=tiny --set data.size=56")
    everlearn("learn m parts/tuesday")
    for line in (
        "evaluate m",
        "audit m",
        "tune m --precision 0.5 --dry-run",
        "discover m parts/inbox --all",
        "explain m parts/inbox/gear.jpg --out why.png",
        "undo m",
        "redo m",
        "export m shared.everlearn",
        "forget m --class gear",
        "cache",
    ):
        everlearn(line)
    assert list(json.loads(everlearn("info m --json"))["classes"]) == ["bolt", "nut", "washer"]


def check_server():
    words = [*COMMAND, "serve", "fast.everlearn", "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1].rstrip("/")
            for route in ("learn?label=leaf", "predict"):
                photo, kind = Path("parts/inbox/leaf.jpg").read_bytes(), "image/jpeg"
                request = urllib.request.Request(
                    f"{address}/{route}", photo, {"Content-Type": kind}
                )
                with urllib.request.urlopen(request, timeout=120) as response:
                    answer = json.load(response)
            assert answer[0]["top"][0]["label"] == "leaf"
        finally:
            server.terminate()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["EVERLEARN_CACHE"] = f"{folder}/cache"
        subprocess.run([sys.executable, ROOT / "examples/draw_parts.py", "parts"], check=True)
        size = check_environment()
        check_commands()
        check_server()
    print(f"The plain install works, and takes {size:.0f} MB.")
