"""Many clients, other writers, replaced files and sudden death."""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from serving import in_process, in_thread, png
from teaching import pairs, tiny, tiny_settings

from everlearn import Classifier
from everlearn.server import service as service_module
from everlearn.server.listening import http_server
from everlearn.server.service import ExportedFile, Service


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


def test_a_replaced_file_is_picked_up_and_a_damaged_one_is_reported(shop, path, weights, tmp_path):
    shop.service.classifier.flush()
    revision = shop.ok("GET", "/status")["revision"]
    other = tiny(weights)
    other.learn(pairs("blue", "pink"))
    other.save(tmp_path / "other.safetensors")
    path.write_bytes(b"half a copy")
    assert shop.ask("red", 0)["label"] == "red"
    assert "last good model" in shop.ok("GET", "/status")["problem"]
    assert not shop.post("/learn?label=a", content=png("blue")).is_success
    assert path.read_bytes() == b"half a copy"
    (tmp_path / "other.safetensors").replace(path)
    assert shop.ask("blue", 0)["label"] == "blue"
    status = shop.ok("GET", "/status")
    assert (status["problem"], status["revision"] == revision) == (None, False)


def test_a_frame_does_not_rewrite_the_file_until_the_server_is_idle(
    start, path, monkeypatch, tmp_path
):
    def alone():
        (tmp_path / "alone").mkdir(exist_ok=True)
        return Classifier.load(shutil.copy(path, tmp_path / "alone")).classes

    shop = start()
    shop.teach("red")
    shop.service.classifier.flush()
    monkeypatch.setattr(service_module, "IDLE_SECONDS", 10**6)
    shop.teach("green", numbers=[0])
    assert alone() == {"red": 6}
    monkeypatch.setattr(service_module, "IDLE_SECONDS", 0)
    deadline = time.monotonic() + 60
    while alone() == {"red": 6} and time.monotonic() < deadline:
        time.sleep(0.2)
    assert alone() == {"red": 6, "green": 1}


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_a_change_that_arrives_during_the_idle_rewrite_reaches_the_page(shop, path, monkeypatch):
    classifier = shop.service.classifier
    flush = classifier.flush

    def flush_after_another_writer():
        with Classifier.editing(path) as other:
            other.rename("red", "rot")
        flush()

    monkeypatch.setattr(service_module, "IDLE_SECONDS", 10**6)
    shop.teach("green", numbers=[9])
    revision = shop.ok("GET", "/status")["revision"]
    with monkeypatch.context() as patch:
        patch.setattr(classifier, "flush", flush_after_another_writer)
        shop.service._flush()
    assert shop.ok("GET", "/status")["revision"] != revision


def test_an_idle_connection_outlasts_a_load_balancers(empty):
    assert http_server(empty.service).config.timeout_keep_alive > 60


def test_the_command_creates_a_model_that_survives_sigkill_and_stops_cleanly(path, weights):
    settings = [f"--set={key}={value}" for key, value in tiny_settings(weights).items()]
    acknowledged = 0
    with in_process(path, *settings) as shop:
        assert f"{path} (a new model) at http://127.0.0.1:" in shop.greeting
        assert shop.ok("GET", "/info")["settings"]["classifier.thumbnails"]
        with pytest.raises(httpx.TransportError):
            for number in range(10_000):
                acknowledged += shop.teach("red", numbers=[number])["added"]
                if number == 3:
                    threading.Timer(0.02, shop.process.kill).start()
    with in_process(path) as shop:
        assert shop.classes()["red"] - acknowledged in (0, 1)
        shop.teach("green")
        shop.process.send_signal(signal.SIGINT)
        assert shop.process.wait(60) == 0
    assert [each.name for each in path.parent.iterdir()] == [path.name]
    assert Classifier.load(path).classes["green"] == 6


def test_an_exported_model_is_served_without_torch(shop, tmp_path):
    pytest.importorskip("onnxscript")
    (exported := tmp_path / "shop.onnx").write_bytes(shop.get("/model.onnx").content)
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/torch.py").write_text("raise ImportError('there is no torch here')")
    blocked = os.pathsep.join([str(tmp_path / "blocked"), os.environ.get("PYTHONPATH", "")])
    with in_process(exported, PYTHONPATH=blocked) as replica:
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
