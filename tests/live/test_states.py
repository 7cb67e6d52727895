import numpy as np
import pytest
from cameras import filmed, scene
from PIL import Image, ImageDraw

from everlearn.live.change import cells_of, changed_share
from everlearn.live.states import DriftDetector, Steady


def changes(answers, fps=5, hold=1.0, doubtful=False):
    """Each change of a state that begins as "a", with the number of its frame."""
    steady = Steady(hold, "a")
    return [(n, each) for n, each in enumerate(answers) if steady.update(each, 1 / fps, doubtful)]


@pytest.mark.parametrize(
    ("answers", "fps", "expected"),
    [
        ("abbbbb", 5, [(5, "b")]),
        ("abbbbaa", 5, []),
        ("abbb", 2, [(3, "b")]),
        ("abba", 0.01, []),  # however long they stood, two frames are too few
        ("abbcbbb", 5, [(6, "b")]),  # an odd frame in the middle of a change
        ("abcbcbcbcbcbcbc", 5, [(9, "b")]),  # whichever is right, it is no longer "a"
        ("ab" * 50, 5, []),
        ("abbb" * 50, 5, []),
    ],
)
def test_a_state_changes_when_another_has_lasted(answers, fps, expected):
    assert changes(answers, fps) == expected


def test_without_a_hold_every_frame_counts():
    assert changes("aba", hold=0) == [(1, "b"), (2, "a")]


def test_a_doubtful_answer_takes_ten_times_as_long():
    assert changes("b" * 60, doubtful=True) == [(49, "b")]


@pytest.mark.parametrize("seed", range(3))
def test_hours_of_doubtful_coin_tosses_change_nothing(seed):
    tosses = np.random.default_rng(seed).choice(["a", "b"], 20_000).tolist()
    assert changes(tosses, fps=2, doubtful=True) == []


@pytest.mark.parametrize(
    ("unknown", "expected"),
    [
        ("0" * 30 + "1" * 30 + "0" * 30, [59, 89]),
        ("0" * 30 + "1" * 15 + "0" * 30, []),
        ("0101" * 10, [29]),
        ("00001" * 20, []),
        ("1" * 30 + "00001" * 20, [29]),  # better, but not yet well
    ],
)
def test_drift_is_a_lasting_rise_in_unknown_answers(unknown, expected):
    detector = DriftDetector(period=10)
    assert [n for n, each in enumerate(unknown) if detector.update(each == "1", 1)] == expected


def share(before, after):
    return changed_share(cells_of(before), cells_of(after))


@pytest.mark.parametrize(("noise", "flicker"), [(2, 0), (12, 0), (3, 0.15)])
def test_noise_and_exposure_are_no_change(noise, flicker):
    frames = [filmed(scene("closed", (640, 360)), seed, noise, flicker) for seed in range(6)]
    assert [share(frames[0], each) for each in frames[1:]] == [0] * 5


def test_a_small_lamp_is_a_change():
    dark = scene("closed", (1280, 720))
    lit = dark.copy()
    ImageDraw.Draw(lit).rectangle((100, 100, 107, 107), "white")
    assert 0 < share(filmed(dark, 0), filmed(lit, 1)) < 0.002


def test_a_door_that_opens_in_the_dark_is_a_change():
    closed, opened = (scene(door).point(lambda value: value // 16) for door in ("closed", "open"))
    before, after = filmed(closed, 0), filmed(opened, 1)
    assert share(before, after) == pytest.approx(0.35, abs=0.05)
    door = (80, 48, 240, 216)
    assert share(before.crop(door), after.crop(door)) > 0.9


def test_a_plain_region_that_brightens_is_a_change():
    assert share(Image.new("RGB", (9, 3), (200,) * 3), Image.new("RGB", (9, 3), (240,) * 3)) == 1


def test_most_of_a_picture_brightening_is_not_taken_for_exposure():
    before = np.asarray(scene("closed"))
    after = before.copy()
    after[:, :240] = (1.2 * after[:, :240]).astype(np.uint8)
    assert share(Image.fromarray(before), Image.fromarray(after)) > 0.1
