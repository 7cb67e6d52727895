"""Many clients, other writers, replaced files and sudden death."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import teaching
from serving import form, in_process, in_thread, png
from teaching import pairs, write_photos
from tiny_dinov2 import tiny_settings

from everlearn import Classifier
from everlearn.live.exported import ExportedFile
from everlearn.server.listening import http_server
from everlearn.server.service import Service


def test_a_long_lesson_reports_progress_and_holds_up_no_prediction(shop, monkeypatch):
    classifier, halfway, go_on = shop.service.classifier, threading.Event(), threading.Event()
    learn = classifier.learn

    def learn_with_a_pause(*arguments, progress, **options):
        def report(done, total):
            progress(done, total)
            halfway.set()
            go_on.wait(60)

        return learn(*arguments, progress=report, **options)

    monkeypatch.setattr(classifier, "learn", learn_with_a_pause)
    shop.service.changes.places = 1
    with ThreadPoolExecutor() as pool:
        lesson = pool.submit(shop.teach, "blue")
        assert halfway.wait(60)
        progress, answer = shop.ok("GET", "/status")["progress"], shop.ask("red", 0)
        refused, waiting = shop.post("/undo"), not lesson.done()
        go_on.set()
    assert (progress["total"], answer["label"], waiting) == (6, "red", True)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert (lesson.result()["added"], shop.ok("GET", "/status")["progress"]) == (6, None)


def test_two_servers_and_the_library_lose_none_of_each_others_images(shop, start, path):
    other, replica = start(), start(read_only=True)

    def edit(number):
        with Classifier.editing(path) as classifier:
            classifier.learn(pairs("yellow", numbers=[number]))

    with ThreadPoolExecutor(6) as pool:
        jobs = []
        for number in range(5):
            jobs += [pool.submit(shop.teach, "blue", numbers=[number]), pool.submit(edit, number)]
            jobs += [pool.submit(other.teach, "pink", numbers=[number])]
            jobs += [pool.submit(client.ask, "red", 0) for client in (shop, other, replica)]
        for job in jobs:
            job.result()
    expected = {"red": 6, "green": 6, "blue": 5, "pink": 5, "yellow": 5}
    assert shop.classes() == other.classes() == replica.classes() == expected
    assert Classifier.load(path).classes == expected


@pytest.fixture
def other(weights, tmp_path):
    """Another model's file, whose only lesson has the same number as the shop's first."""
    classifier = Classifier(settings=tiny_settings(weights))
    classifier.learn(pairs("blue", "pink"))
    (tmp_path / "new").mkdir()
    classifier.save(tmp_path / "new/shop.everlearn")
    return tmp_path / "new/shop.everlearn"


def test_a_replaced_file_is_picked_up_and_a_damaged_one_is_reported(shop, path, other):
    revision = shop.ok("GET", "/status")["revision"]
    path.write_bytes(b"half a copy")
    assert shop.ask("red", 0)["label"] == "red"
    assert "last good model" in shop.ok("GET", "/status")["problem"]
    assert shop.post("/learn?label=a", content=png("blue")).status_code == 503
    assert path.read_bytes() == b"half a copy"
    other.replace(path)
    assert shop.ask("blue", 0)["label"] == "blue"
    status = shop.ok("GET", "/status")
    assert (status["problem"], status["revision"] == revision) == (None, False)


def test_an_undo_does_not_reach_into_a_model_that_was_deployed_since(empty, path, other):
    lesson = empty.teach("red")
    other.replace(path)
    assert empty.refusal("POST", "/undo", json={"change": lesson["change"]})[0] == 409
    assert empty.refusal("POST", f"/changes/{lesson['change']}/undo")[0] == 404
    assert Classifier.load(path).classes == {"blue": 6, "pink": 6}


@pytest.mark.parametrize("way", ["point the link", "rename over it", "point a folder's link"])
def test_a_link_is_followed_to_a_new_model(shop, start, path, other, way):
    link, scratch = path.with_name("current"), path.with_name("next")
    is_folder = way == "point a folder's link"
    link.symlink_to(path.parent if is_folder else path)
    served = start(path=link / path.name if is_folder else link)
    served.teach("red", numbers=[7])
    if way == "rename over it":
        shutil.copy(other, scratch)
    else:
        scratch.symlink_to(other.parent if is_folder else other)
    scratch.replace(link)
    served.teach("yellow", numbers=[0])
    assert served.classes() == {"blue": 6, "pink": 6, "yellow": 1}
    assert Classifier.load(served.service.path).classes == served.classes()
    assert Classifier.load(path).classes == {"red": 7, "green": 6}


def test_a_copy_of_the_file_has_every_acknowledged_lesson(shop, path, tmp_path):
    for number in range(3):
        shop.teach("blue", numbers=[number])
        assert Classifier.load(shutil.copy(path, tmp_path / "copy")).classes["blue"] == number + 1


def test_a_file_that_was_moved_away_is_reported_and_not_made_again(shop, path):
    moved = path.rename(path.with_name("moved"))
    assert shop.ok("GET", "/status")["problem_code"] == "model_gone"
    assert shop.refusal("POST", "/learn?label=a", content=png("blue")) == (503, "model_gone")
    assert (shop.ask("red", 0)["label"], len(shop.ok("GET", "/classes"))) == ("red", 2)
    assert shop.ask("pink")["top"]
    assert not path.exists()
    moved.rename(path)
    assert shop.teach("blue")["added"] == 6


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_lesson_that_the_disk_cannot_take_is_refused(shop, path):
    import resource

    with in_process(path) as server:
        limit = path.stat().st_size, resource.RLIM_INFINITY
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limit)
        refused = server.post("/learn?label=blue", files=form("blue", range(40)))
        assert (refused.status_code, refused.json()["code"]) == (503, "cannot_write")
        assert server.classes() == Classifier.load(path).classes == {"red": 6, "green": 6}


def test_an_idle_connection_outlasts_a_load_balancers(empty):
    assert http_server(empty.service).config.timeout_keep_alive > 60


def test_the_command_creates_a_model_without_torch_and_stops_cleanly(path, weights, tmp_path):
    settings = [f"--set={key}={value}" for key, value in tiny_settings(weights).items()]
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/torch.py").write_text("raise ImportError('there is no torch here')")
    blocked = os.pathsep.join([str(tmp_path / "blocked"), os.environ.get("PYTHONPATH", "")])
    with in_process(path, *settings, PYTHONPATH=blocked) as shop:
        assert f"{path} (a new model) at http://127.0.0.1:" in shop.greeting
        assert shop.ok("GET", "/info")["settings"]["classifier.thumbnails"]
        shop.teach("red"), shop.teach("green")
        shop.ok("POST", "/explain?keep=false", content=png("red"))
        for route in ("/evaluate", "/review", "/model.onnx", "/model.everlearn"):
            assert shop.get(route).is_success
        shop.process.send_signal(signal.SIGINT)
        assert shop.process.wait(60) == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["blocked", path.name]


def test_two_servers_and_the_command_line_lose_nothing_under_twenty_kills(shop, path, tmp_path):
    numbers, acknowledged = itertools.count(10), set()

    def serve(seed):
        """The kill is timed in lessons, or on a busy machine none would precede it."""
        draws = random.Random(seed)
        for _ in range(7):
            with in_process(path) as server, suppress(httpx.TransportError):
                for done in itertools.count():
                    number, start = next(numbers), time.monotonic()
                    server.teach("blue", numbers=[number])
                    acknowledged.add(f"blue{number}.png")
                    if done == 1:
                        delay = draws.uniform(0, 2) * (time.monotonic() - start)
                        threading.Timer(delay, server.process.kill).start()

    def learn(seed):
        draws, seconds = random.Random(seed), None
        for _ in range(7):  # the first ends by itself, and shows how long one takes
            number, start = next(numbers), time.monotonic()
            photos = write_photos(tmp_path / str(number), "yellow", numbers=[number])
            command = [sys.executable, "-m", "everlearn", "learn", path, photos]
            with suppress(subprocess.TimeoutExpired):  # which has sent SIGKILL
                limit = seconds and seconds * draws.uniform(0.5, 1)
                subprocess.run(command, timeout=limit, check=True, capture_output=True)
                acknowledged.add(f"shot{number}.png")
                seconds = time.monotonic() - start

    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(serve, 0), pool.submit(serve, 1), pool.submit(learn, 2)]:
            job.result()
    stored = {Path(sample.path).name for sample in Classifier.load(path).samples()}
    assert len(acknowledged) >= 29
    assert acknowledged <= stored
    assert shop.ask("blue", 10)["top"][0]["label"] == "blue"


def test_an_exported_model_is_served_and_follows_its_file(shop, tmp_path):
    (exported := tmp_path / "shop.onnx").write_bytes(shop.get("/model.onnx").content)
    with in_thread(Service(ExportedFile(exported), exported)) as replica:
        answer, expected = replica.ask("red", 0), shop.ask("red", 0)
        assert answer["label"] == "red"
        assert answer["confidence"] == pytest.approx(expected["confidence"], abs=1e-3)
        assert [each["name"] for each in replica.ok("GET", "/classes")] == ["red", "green"]
        assert replica.post("/learn?label=a", content=png("red")).status_code == 403
        assert replica.get("/history").status_code == 409
        assert replica.get("/model.onnx").content == exported.read_bytes()
        shop.teach("blue")
        exported.write_bytes(shop.get("/model.onnx").content)
        assert replica.ask("blue", 0)["label"] == "blue"


def test_an_export_of_version_1_is_served():
    path = Path(__file__).parents[1] / "fixtures/export-v1.onnx"
    with in_thread(Service(ExportedFile(path), path)) as replica:
        names = [each["name"] for each in replica.ok("GET", "/classes")]
        assert replica.ask("red")["top"][0]["label"] in names
        assert replica.get("/metrics").is_success


@pytest.mark.parametrize("method", ["slda", "er"])
def test_a_model_of_the_last_release_is_served_and_taught(method, tmp_path):
    weights = teaching.write_weights(tmp_path / "tiny.safetensors")
    fixture = Path(__file__).parents[1] / f"fixtures/model-v2-{method}.safetensors"
    path = Path(shutil.copy(fixture, tmp_path))
    settings = {"model.encoder_weights": str(weights)} if method == "slda" else {}
    with in_thread(Service(Classifier.shared(path, settings=settings), path)) as shop:
        shop.ask("pink", name="pink", unknown_threshold=1)
        labelling = {"images": [shop.kept()["pink"]["id"]], "label": "new"}
        assert shop.ok("POST", "/review/label", json=labelling)["added"] == 1
        assert (shop.kept(), shop.classes()["new"]) == ({}, 1)
        for route in ("/status", "/classes", "/changes", "/backup"):
            assert shop.get(route).is_success
