import json
import re
import threading
from contextlib import closing, contextmanager

from cameras import Broker, Subscriber, scene, until, web_server

from everlearn.live.addresses import Address
from everlearn.live.events import CameraLost, Defect, Event, StateChange
from everlearn.live.model import Model
from everlearn.live.outputs.outbox import CAPACITY, Outbox
from everlearn.live.outputs.topics import state_text
from everlearn.live.outputs.webhook import Webhook
from everlearn.live.watching import Watch

# From Home Assistant 2026.12, components/mqtt: discovery.py, schemas.py and the two platforms.
DISCOVERY_TOPIC = r"homeassistant/(sensor|binary_sensor)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config"
ENTITY_KEYS = {
    *("name", "unique_id", "state_topic", "availability_topic", "json_attributes_topic"),
    *("device", "origin", "device_class", "entity_category"),
}


def state(time, region, label):
    return StateChange("state", time, "yard", region, label, None, 1.0)


def emptied(outbox):
    return list(iter(lambda: outbox.take(0), None))


def test_an_outbox_that_nobody_reads_stays_small_and_keeps_the_present():
    outbox, first = Outbox(), state(0, "bin", "full")
    outbox.put([first])
    for time in range(10 * CAPACITY):
        outbox.put(
            [state(time, "door", str(time)), Defect("defect", time, "yard", None, 2, [], "")]
        )
    events = emptied(outbox)
    assert len(events) <= 2 * CAPACITY
    assert (events[0], events[-2].label) == (first, str(10 * CAPACITY - 1))


def test_a_webhook_that_returns_gets_the_present_state():
    received, refused, is_back = [], [], threading.Event()

    def receive(request):
        event = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        status = 200 if is_back.is_set() else 503
        (received if status == 200 else refused).append(event["time"])
        assert request.headers["Authorization"] == "Basic bWU6cHc="
        request.reply(status)

    with web_server(receive) as place:
        webhook = Webhook(Address.parse(f"http://me:pw@{place}/hook", "the webhook", ["http"]))
        lost, back = CameraLost("lost", 3, "yard", ""), Event("reconnected", 4, "yard")
        webhook.outbox.put([state(1, "door", "open"), state(2, "bin", "full"), lost, back])
        webhook.outbox.put([state(5, "door", "closed")])
        until(lambda: refused)
        is_back.set()
        until(lambda: len(received) == 3)
        webhook.outbox.put([state(6, "door", "open"), state(7, "door", "closed")])
        webhook.close(None)
    assert received == [2, 4, 5, 6, 7]


def test_a_class_is_never_taken_for_no_state():
    labels = [None, "unknown", "None", "none", "x" * 300]
    expected = ["unknown", "unknown (class)", "None (class)", "none", "x" * 255]
    assert [state_text(label) for label in labels] == expected


@contextmanager
def watching(door, **options):
    folder = door.parent / "yard"
    folder.mkdir(exist_ok=True)
    scene("open").save(folder / "now.png")
    with closing(Watch([folder], fps=20, hold=0, **options)) as watch:
        watch.use(Model.open(door, {}, "cpu", 0), door)
        watch.start()
        yield watch


def test_a_receiver_that_hangs_does_not_hold_up_the_camera(door):
    asked, release = threading.Event(), threading.Event()

    def hang(request):
        asked.set()
        release.wait(30)

    with web_server(hang) as place, watching(door, webhook=f"http://{place}") as watch:
        until(asked.is_set)
        scene("closed").save(door.parent / "yard/next.png")
        until(lambda: watch.cameras["yard"].counts["state"] == 2)
        release.set()


def test_home_assistant_finds_each_region_and_loses_those_that_are_gone(door, tmp_path):
    def sensors(subscriber):
        latest = subscriber.latest()
        configs = {key: json.loads(each) for key, each in latest.items() if key.endswith("/config")}
        return configs, {each["name"]: latest.get(each["state_topic"]) for each in configs.values()}

    availability, whole = "home/cams/door/yard/availability", (0, 0, 1, 1)
    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        address = f"mqtt://127.0.0.1:{broker.port}/home/cams"
        with watching(door, mqtt=address, regions={"前": whole, "後": whole}):
            until(lambda: subscriber.latest().get(availability) == "online")
            with Subscriber(broker) as latecomer:
                expected = {"前": "open", "前 drift": "OFF", "後": "open", "後 drift": "OFF"}
                until(lambda: sensors(latecomer)[1] == expected)
        configs, _ = sensors(subscriber)
        assert len({config["unique_id"] for config in configs.values()}) == 4
        for topic, config in configs.items():
            assert re.fullmatch(DISCOVERY_TOPIC, topic)
            assert config.keys() <= ENTITY_KEYS
            assert config["availability_topic"] == availability
        until(lambda: subscriber.latest()[availability] == "offline")

        with watching(door, mqtt=address):
            until(lambda: sensors(subscriber)[1] == {None: "open", "Drift": "OFF"})


def test_a_broker_that_refuses_the_password_is_named_without_it(door, tmp_path, caplog):
    with Broker(tmp_path, ("me", "right")) as broker:
        with watching(door, mqtt=f"mqtt://me:hunter2@127.0.0.1:{broker.port}") as watch:
            until(lambda: caplog.records and watch.cameras["yard"].counts["state"])
        assert f"mqtt://127.0.0.1:{broker.port}" in caplog.text
        assert "hunter2" not in caplog.text
