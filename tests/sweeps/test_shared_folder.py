"""Several processes on one folder, as a scheduler's array job starts them."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter

from small_sweeps import sweep_file

import everlearn

# Every process holds its first run until all four have one, so that the kill hits a live run.
SCRIPT = """
import os, pathlib, time, everlearn

def pause(event):
    if event.kind == "step" and event.step == 2 and not os.path.exists("go"):
        pathlib.Path(f"{os.getpid()}.holds").write_text(str(event.folder))
        while not os.path.exists("go"):
            time.sleep(0.05)

settings = {"run.checkpoint_seconds": 0}
done = everlearn.sweep("tiny.toml", out="out", callback=pause, settings=settings)
print(*[run["status"] for run in done.runs])
"""


def test_four_processes_finish_every_run_once_although_one_is_killed(tmp_path):
    table = 'methods = ["finetune", "er"]\nseeds = 3\nchoose.method.lr = [0.01, 0.03, 0.1]'
    sweep_file(tmp_path, table)
    command = [sys.executable, "-c", SCRIPT]
    processes = [
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) for _ in range(4)
    ]
    try:
        deadline = time.monotonic() + 300
        while len(list(tmp_path.glob("*.holds"))) < 4:
            assert time.monotonic() < deadline and all(one.poll() is None for one in processes)
            time.sleep(0.1)
        victim, *others = processes
        os.kill(victim.pid, signal.SIGKILL)
        (tmp_path / "go").touch()
        assert [one.communicate(timeout=300)[0].split() for one in others] == [
            ["finished"] * 12
        ] * 3
    finally:
        for one in processes:
            one.kill()
            one.communicate()

    taken_over = (tmp_path / f"{victim.pid}.holds").read_text()
    listed = json.loads((tmp_path / "out/sweep.json").read_text())["runs"]
    assert len(listed) == len(list(tmp_path.rglob("results.json"))) == 12
    for folder in (tmp_path / "out" / run["folder"] for run in listed):
        lines = (folder / "events.jsonl").read_text().splitlines()
        events = Counter(json.loads(line)["event"] for line in lines)
        resumes = int(str(folder) == taken_over)
        assert (events["start"], events["resume"], events["finish"]) == (1, resumes, 1)
    tested = [row for row in everlearn.report(tmp_path / "out") if row["evaluated_on"] == "test"]
    assert [row["seeds"] for row in tested] == [3, 3]
