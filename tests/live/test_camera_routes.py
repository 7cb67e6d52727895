import io
import json
from contextlib import contextmanager

import pytest
from cameras import as_jpeg, filmed, free_port, scene, until, web_server
from PIL import Image
from serving import in_thread
from tiny_dinov2 import tiny_settings

from everlearn import Classifier
from everlearn.live.watching import Watch
from everlearn.server.service import Service

REGIONS = [{"name": "the door", "box": [0.25, 0.25, 0.75, 0.75]}]


@pytest.fixture
def yard():
    """A camera's source, and the list of its pictures, of which it shows the last."""
    pictures = [scene("open")]
    with web_server(lambda request: request.reply(body=as_jpeg(pictures[-1]))) as place:
        yield f"yard=http://me:hunter2@{place}/?key=hunter2", pictures


@contextmanager
def serving(path, *sources, settings=None, **options):
    watch = Watch(sources, fps=20, hold=0, replay=True)
    service = Service(Classifier.shared(path, defaults=settings), path, watch=watch, **options)
    with in_thread(service) as client:
        yield client


def camera_of(server):
    return server.ok("GET", "/cameras")[0]


def label_of(server):
    return (camera_of(server)["regions"][0]["state"] or {}).get("label")


def test_a_new_model_is_taught_in_a_drawn_region_which_survives_a_restart(yard, weights, tmp_path):
    (source, pictures), path = yard, tmp_path / "new.everlearn"
    with serving(path, source, settings=tiny_settings(weights)) as server:
        until(lambda: camera_of(server)["online"] and camera_of(server)["problem"])
        server.ok("PUT", "/cameras/yard/regions", json={"regions": REGIONS})
        assert server.refusal("POST", "/cameras/yard/learn?label=open") == (400, "bad_input")
        for door in ("open", "closed"):
            for seed in range(4):
                before = server.get("/cameras/yard/picture").content
                pictures.append(filmed(scene(door), seed, flicker=0.1))
                until(lambda before=before: server.get("/cameras/yard/picture").content != before)
                server.ok("POST", f"/cameras/yard/learn?label={door}&region=the door")
        assert server.classes() == {"open": 4, "closed": 4}
        until(lambda: label_of(server) == "closed")

    with serving(path, source, read_only=True) as server:
        until(lambda: label_of(server) == "closed")
        camera = camera_of(server)
        assert [
            {key: each[key] for key in ("name", "box")} for each in camera["regions"]
        ] == REGIONS
        assert (camera["width"], camera["height"], camera["problem"]) == (320, 240, None)
        for query, size in {"": (320, 240), "region=the door&size=80": (80, 60)}.items():
            content = server.get(f"/cameras/yard/picture?{query}").content
            assert Image.open(io.BytesIO(content)).size == size
        assert server.put("/cameras/yard/regions", json={"regions": []}).status_code == 403
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


def test_events_begin_with_the_present_and_end_with_the_server(door, yard):
    source, pictures = yard
    with serving(door, source) as server:
        until(lambda: label_of(server))
        with server.stream("GET", "/events") as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            lines = (line for line in response.iter_lines() if line.startswith("data: "))
            events = (json.loads(line[6:]) for line in lines)
            assert next(events)["label"] == "open"
            pictures.append(scene("closed"))
            assert next(events) == camera_of(server)["events"][0]
            metrics = server.get("/metrics").text
            assert 'everlearn_region_state{camera="yard",label="closed",region=""} 1.0' in metrics
            server.service.stopping.set()
            assert list(events) == []


def test_refusals_and_an_absent_camera(door, yard):
    absent = f"shed=http://me:hunter2@127.0.0.1:{free_port()}/hunter2"
    with serving(door, yard[0], absent) as server:
        until(lambda: label_of(server) and server.ok("GET", "/cameras")[1]["events"])
        shed = server.ok("GET", "/cameras")[1]
        assert (shed["online"], shed["events"][0]["event"]) == (False, "lost")
        assert "hunter2" not in server.get("/cameras").text + server.get("/metrics").text
        assert server.refusal("GET", "/cameras/shed/picture") == (409, "camera_offline")
        assert server.refusal("GET", "/cameras/other/picture")[0] == 404
        assert server.refusal("GET", "/cameras/yard/picture?region=other")[0] == 404
        for name, box in [("a/#", [0, 0, 1, 1]), ("a", [0, 0, 2, 2]), ("a", [0, 0, 1e-6, 1])]:
            body = {"regions": [{"name": name, "box": box}]}
            assert server.refusal("PUT", "/cameras/yard/regions", json=body)[0] == 422
        assert not door.with_suffix(".regions.json").exists()
