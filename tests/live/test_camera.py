"""What a camera makes of its frames, with a model whose answers the test decides."""

import itertools
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from cameras import DOORS, as_jpeg, filmed, scene

from everlearn import InputError
from everlearn.classifier.results import Guess, Inspection, Prediction
from everlearn.live.camera import Camera
from everlearn.live.model import Model
from everlearn.live.regions import RegionFile, checked_regions
from everlearn.live.sources import NamedSource
from everlearn.live.sources.base import Frame, Lost


def by_colour(picture):
    middle = np.array(picture.getpixel((picture.width // 2, picture.height // 2)))
    colours = DOORS | {"wall": (120, 120, 120)}
    door = min(colours, key=lambda name: np.abs(middle - colours[name]).sum())
    if door == "covered":
        return Prediction("", None, 0.9, 0.0, [Guess("closed", 0.9)])
    return Prediction("", door, 0.9, 0.5, [Guess(door, 0.9)])


def covered_is_defective(picture):
    defective = by_colour(picture).label is None
    return Inspection("", "part", 1.0, 0.5, [Guess("part", 1.0)], 0.5 + defective, defective, [])


class Answering:
    revision = "first"

    def __init__(self, answer, inspect):
        self.answer, self.inspect = answer, inspect

    def refresh(self):
        return False

    def info(self):
        return {"classes": {"closed": 1}, "unknown_threshold": 0.02, "inspect": self.inspect}

    def predict_and_embed(self, pictures, crop):
        return [(self.answer(picture), None) for picture in pictures]


@dataclass
class Played:
    played: list
    is_recording = True

    def frames(self, fps, stop):
        yield from self.played


def film(*shots, size=(64, 48), **camera):
    """Each shot is a door and its number of frames, at five a second."""
    doors = [door for door, count in shots for _ in range(count)]
    return [
        Frame(n / 5, lambda n=n, door=door: filmed(scene(door, size), n, **camera))
        for n, door in enumerate(doors)
    ]


def camera_for(frames, answer=by_colour, regions=None, inspect=False):
    source = NamedSource("yard", "", Played(frames))
    return Camera(source, Model(Answering(answer, inspect)), regions or {}, fps=5)


def events_of(camera):
    return [event for events in camera.steps(threading.Event()) for event in events]


def states(events):
    return [(each.time, each.label) for each in events if each.event == "state"]


def test_only_what_lasts_is_an_event():
    shots = ("closed", 10), ("open", 1), ("closed", 4), ("covered", 1), ("closed", 4), ("open", 10)
    events = events_of(camera_for(film(*shots, ("covered", 10))))
    assert states(events) == [(0.8, "closed"), (4.8, "open"), (6.8, None)]
    assert [each.previous for each in events] == [None, "closed", "open"]


def test_a_still_scene_is_encoded_to_begin_with_and_then_every_30_seconds():
    camera = camera_for(film(("closed", 500), flicker=0.15))
    assert states(events_of(camera)) == [(0.8, "closed")]
    assert (camera.counts["frames"], camera.counts["encoded"]) == (500, 2 + 3)


def test_a_still_scene_at_the_edge_of_unknown_keeps_one_state():
    tosses = np.random.default_rng(0)

    def either(picture):
        label, familiarity = (("closed", 0.03), (None, 0.001))[tosses.integers(2)]
        return Prediction("", label, 0.9, familiarity, [Guess("closed", 0.9)])

    assert len(states(events_of(camera_for(film(("closed", 1000), noise=8), either)))) == 1


def test_a_change_too_faint_to_see_is_found_in_the_end():
    answers = itertools.chain(["closed"] * 2, itertools.repeat("open"))
    camera = camera_for(film(("closed", 250)), lambda _: by_colour(scene(next(answers))))
    assert states(events_of(camera)) == [(0.8, "closed"), (40.4, "open")]


def test_drift_comes_and_goes():
    events = events_of(camera_for(film(("closed", 50), ("covered", 150), ("closed", 150))))
    drifts = [(each.event, each.time, each.unknown) for each in events if each.event != "state"]
    assert drifts == [("drift", 39.8, 1), ("drift_cleared", 69.8, 0)]


def test_only_the_region_that_changed_is_encoded():
    regions = checked_regions({"door": (0.3, 0.3, 0.7, 0.8), "wall": "0,0,12,48"})
    camera = camera_for(film(("closed", 10), ("open", 10)), regions=regions)
    assert [(each.region, each.time) for each in events_of(camera)] == [
        ("door", 0.8),
        ("wall", 0.8),
        ("door", 2.8),
    ]
    assert camera.counts["encoded"] == 2 + 2 + 2


def test_a_defect_in_a_stream_must_last():
    shots = ("closed", 10), ("covered", 1), ("closed", 4), ("covered", 10), ("closed", 10)
    events = events_of(camera_for(film(*shots), covered_is_defective, inspect=True))
    assert [(each.event, each.time) for each in events[1:]] == [
        ("defect", 3.8),
        ("defect_cleared", 5.8),
    ]


def test_every_part_in_a_folder_is_inspected_even_if_it_looks_like_the_last(caplog):
    files = [as_jpeg(scene(door)) for door in ("closed", "covered", "covered", "closed")]
    files.insert(2, b"no picture")
    frames = [Frame(0, file.__bytes__, f"{n}.jpg", n < 4) for n, file in enumerate(files)]
    events = events_of(camera_for(frames, covered_is_defective, inspect=True))
    assert [each.event for each in events] == ["defect", "defect", "defect_cleared"]
    assert [(each.path, each.anomaly) for each in events[:2]] == [("1.jpg", 1.5), ("3.jpg", 1.5)]
    assert "2.jpg" in caplog.text

    camera = camera_for(frames)
    events_of(camera)
    assert camera.counts["frames"] == 1


def test_the_last_picture_in_a_folder_stands_but_is_only_one_part():
    frames = [Frame(0, lambda: scene("covered", (64, 48)), "0.jpg")]
    frames += [Frame(seconds, None) for seconds in range(1, 60)]
    for inspect, kinds in {False: ["state", "drift"], True: ["state"]}.items():
        camera = camera_for(frames, inspect=inspect)
        assert [each.event for each in events_of(camera)] == kinds
        assert camera.counts["encoded"] == 1


def test_a_folder_that_returns_is_online_without_a_new_picture(monkeypatch):
    class Share:
        is_recording = False
        was_away = False

        def frames(self, fps, stop):
            if not self.was_away:
                self.was_away = True
                yield Frame(0, lambda: scene("covered"), "0.jpg")
                raise Lost("The folder is gone.")
            yield Frame(0, None)

    monkeypatch.setattr("everlearn.live.camera._GRACE_SECONDS", -1)
    model = Model(Answering(covered_is_defective, True))
    camera = Camera(NamedSource("line", "", Share()), model, {})
    assert [each.event for each in events_of(camera)] == ["defect", "lost", "reconnected"]
    assert camera.online


def test_a_camera_that_fails_once_is_not_lost_but_one_that_stays_away_is(monkeypatch):
    class Failing:
        is_recording = False
        outages = iter([0, 0.5, 11])

        def frames(self, fps, stop):
            if (seconds := next(self.outages, None)) is None:
                return
            yield Frame(clock.now, lambda: scene("open"))
            clock.now += seconds
            raise Lost(f"Away for {seconds}.")

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr("everlearn.live.camera.time", clock)
    camera = Camera(NamedSource("yard", "", Failing()), Model(Answering(by_colour, False)), {})
    assert [each.reason for each in events_of(camera) if each.event == "lost"] == ["Away for 11."]


def test_saved_regions_count_from_the_next_frame(tmp_path, caplog):
    file, door = RegionFile(tmp_path / "door.everlearn"), (0.3, 0.3, 0.7, 0.8)
    file.save("yard", {"Tür": door})
    file.save("shed", {"other": door})
    steps = camera_for(film(("closed", 30)), regions=file).steps(threading.Event())

    def regions_with_news():
        return [event.region for events in itertools.islice(steps, 10) for event in events]

    assert regions_with_news() == ["Tür"]
    file.save("yard", {"Tür": door, "all": (0, 0, 1, 1)})
    assert regions_with_news() == ["all"]
    file.path.write_text("{")
    assert regions_with_news() == []
    assert len(caplog.records) == 1


def test_regions_are_parsed_once_for_each_change(tmp_path):
    file = RegionFile(tmp_path / "door.everlearn")
    for right in (0.5, 0.6):  # of one size, and maybe within one tick of the file system's clock
        file.path.write_text(f'{{"yard": {{"door": [0, 0, {right}, 1]}}}}')
        assert file.of("yard") == {"door": (0, 0, right, 1)}
        assert file.read() is file.read()
    file.path.unlink()
    assert file.of("yard") == {}


@pytest.mark.parametrize(
    "regions",
    [
        [("a", "0,0,1")],
        [("a", "0.5,0,0.2,1")],
        [("a", "0,0,0.5,100")],
        [("a", "0,0,1,nan")],
        [("a", "0,0,1,inf")],
        [("a", "-1,0,1,1")],
        [("a", None)],
        [("a/#", "0,0,1,1")],
        [("", "0,0,1,1")],
        [("a", "0,0,1,1"), ("a ", "0,0,1,1")],
        [(str(number), "0,0,1,1") for number in range(33)],
    ],
)
def test_bad_regions_are_refused(regions):
    with pytest.raises(InputError):
        checked_regions(regions)


def test_each_model_has_one_file_of_regions_under_all_its_names(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "door.everlearn")
    names = ("door.everlearn", "door.onnx", "link", "door.v1", "door.v2")
    stems = [RegionFile(tmp_path / name).path.name.removesuffix(".regions.json") for name in names]
    assert stems == ["door", "door", "door", "door.v1", "door.v2"]
