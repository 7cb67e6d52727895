"""The command and `Classifier.watch`, from a camera to its receivers."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager

import pytest
from cameras import (
    Broker,
    Publisher,
    RtspServer,
    Subscriber,
    as_jpeg,
    filmed,
    free_port,
    scene,
    until,
    web_server,
    write_clip,
)

from everlearn import Classifier
from everlearn.cli import main

STATE, AVAILABILITY = "everlearn/door/garage/state", "everlearn/door/garage/availability"


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(each) for each in arguments])
    return exit.value.code, *capsys.readouterr()


@pytest.fixture
def clip(tmp_path):
    doors = ["closed"] * 10 + ["open"] + ["closed"] * 4 + ["open"] * 10 + ["covered"] * 10
    return write_clip(tmp_path / "day.mp4", (filmed(scene(d), n) for n, d in enumerate(doors)))


@contextmanager
def command(folder, *arguments, **environment):
    """`everlearn`, with what it prints in the files out and err."""
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        process = subprocess.Popen(
            [sys.executable, "-m", "everlearn", *map(str, arguments)],
            stdout=out,
            stderr=err,
            env=os.environ | environment,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_from_rtsp_to_mqtt_with_both_killed_and_restarted(door, tmp_path):
    def show(door, state):
        heard, publisher.picture = len(subscriber.heard(STATE)), scene(door)
        start = time.monotonic()
        until(lambda: subscriber.heard(STATE)[heard:][-1:] == [state])
        return time.monotonic() - start

    def wait_until(availability):
        until(lambda: subscriber.latest().get(AVAILABILITY) == availability)

    with (
        Broker(tmp_path, ("house", "hunter2/#")) as broker,
        Subscriber(broker) as subscriber,
        RtspServer(tmp_path, ("viewer", "hunter2@#")) as camera,
        Publisher(camera, scene("closed")) as publisher,
        command(
            tmp_path,
            *("watch", door, f"garage=rtsp://viewer:${{CAMERA}}@127.0.0.1:{camera.port}/door"),
            *("--mqtt", f"mqtt://house:${{BROKER}}@127.0.0.1:{broker.port}", "--fps", 5),
            CAMERA="hunter2@#",
            BROKER="hunter2/#",
        ) as process,
    ):
        wait_until("online")
        for odd in ("open", "covered"):
            publisher.odd_frames.append(scene(odd))
            publisher.wait_for_frames(4)
        delays = [show("open", "open"), show("covered", "unknown"), show("closed", "closed")]
        assert subscriber.heard(STATE) == ["closed", "open", "unknown", "closed"]
        assert max(delays) < 3

        camera.kill()
        wait_until("offline")
        publisher.picture = scene("open")
        camera.start()
        wait_until("online")
        assert subscriber.heard(STATE)[4:] == ["open"]  # and the old state was never online

        broker.kill()
        publisher.picture = scene("closed")
        until(lambda: (tmp_path / "out").read_text().count('"label": "closed"') == 3)
        subscriber.messages.clear()
        broker.start()
        wait_until("online")
        until(lambda: subscriber.heard(STATE))
        assert set(subscriber.heard(STATE)) == {"closed"}

        process.kill()
        wait_until("offline")  # its last will

    events = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    expected = ["closed", "open", None, "closed", "lost", "reconnected", "open", "closed"]
    assert [event.get("label", event["event"]) for event in events][-8:] == expected
    files = [tmp_path / "out", tmp_path / "err", *tmp_path.glob("door.*")]
    assert not any(b"hunter2" in file.read_bytes() for file in files)


def test_a_video_ends_the_command_once_every_receiver_has_its_events(door, clip, capsys):
    posted = []

    def receive(request):
        posted.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        request.reply()

    with web_server(receive) as place:
        status, out, _ = run(
            capsys, "watch", door, clip, "--fps", 5, "--webhook", f"http://{place}"
        )
    events = [json.loads(line) for line in out.splitlines()]
    assert (status, events) == (0, posted)
    assert all(0.5 <= event.pop("confidence") <= 1 for event in events)
    same = {"event": "state", "camera": "day", "region": None}
    assert events == [
        same | {"time": 0.8, "label": "closed", "previous": None},
        same | {"time": 3.8, "label": "open", "previous": "closed"},
        same | {"time": 5.8, "label": None, "previous": "open"},
    ]


def test_an_exported_model_watches_too(door, clip, capsys):
    Classifier.load(door).export(door.with_suffix(".onnx"))
    _, out, _ = run(capsys, "watch", door.with_suffix(".onnx"), clip, "--region", "all=0,0,1,1")
    assert [json.loads(line)["label"] for line in out.splitlines()] == ["closed", "open", None]


def test_a_correction_by_another_program_counts_at_once(door):
    file = as_jpeg(scene("open"))
    with (
        web_server(lambda request: request.reply(body=file)) as place,
        closing(Classifier.shared(door).watch(f"http://{place}", fps=20, hold=0.2)) as events,
    ):
        assert next(events).label == "open"
        Classifier.shared(door).rename("open", "ajar")
        event = next(events)
        assert (event.label, event.previous) == ("ajar", "open")


def test_metrics_and_a_clean_end_without_torch(door, tmp_path):
    def metrics():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()

    (tmp_path / "yard").mkdir()
    scene("open").save(tmp_path / "yard/now.png")
    port = free_port()
    arguments = "watch", door, tmp_path / "yard", "--metrics", port, "--hold", 0
    with command(tmp_path, *arguments, PYTHONPROFILEIMPORTTIME="1") as process:
        until((tmp_path / "out").read_text)
        assert 'everlearn_region_state{camera="yard",label="open",region=""} 1.0' in metrics()
        assert 'everlearn_camera_encoded_total{camera="yard"} 1.0' in metrics()
        process.terminate()
        assert process.wait(30) == 143
    imported = [line.split()[-1] for line in (tmp_path / "err").read_text().splitlines()]
    assert "numpy" in imported
    assert "torch" not in imported


@pytest.mark.parametrize(
    "arguments",
    [
        ["watch", "{door}", "{clip}", "--region", "0,0,1,1"],
        ["watch", "{door}", "{clip}", "--region", "far=0,0,900,900"],
        ["watch", "{door}", "{clip}", "--fps", "0"],
        ["watch", "{door}", "{clip}", "--hold", "nan"],
        ["watch", "{door}", "{clip}", "--mqtt", "me:hunter2@127.0.0.1"],
        ["watch", "{door}", "{clip}", "--webhook", "ftp://127.0.0.1/hunter2"],
        ["watch", "{door}", "{clip}", "mqtt://me:hunter2@127.0.0.1"],
        ["watch", "{door}", "{door}"],
        ["watch", "{door}.missing", "{clip}"],
        ["watch", "rtsp://me:hunter2@127.0.0.1", "{door}"],
        ["serve", "{door}", "rtsp://me:hunter2@127.0.0.1"],
        ["serve", "{door}", "--mqtt", "mqtt://me:hunter2@127.0.0.1"],
        ["serve", "{door}", "--camera", "a={clip}", "--camera", "a={clip}"],
    ],
)
def test_a_slip_is_refused(door, clip, capsys, arguments):
    status, out, err = run(capsys, *(each.format(door=door, clip=clip) for each in arguments))
    assert (status, out) == (2, "")
    assert "hunter2" not in err
