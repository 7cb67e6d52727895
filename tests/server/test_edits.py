"""Every change can be taken back."""

import pytest
from serving import png

from everlearn.server import limits


def contents(client):
    images = client.ok("GET", "/images")["images"]
    info = client.ok("GET", "/info")
    thumbnails = {client.get(f"/images/{each['id']}/thumbnail").status_code for each in images}
    samples = sorted((each["id"], each["label"], each["path"]) for each in images)
    return samples, thumbnails, info["settings"], info["precision"]


EDITS = {
    "learn": lambda shop: shop.teach("blue"),
    "correct": lambda shop: shop.teach("red", "green", [1], replace=True),
    "class": lambda shop: shop.ok("POST", "/forget", json={"classes": ["red"]}),
    "images": lambda shop: shop.ok(
        "POST", "/forget", json={"images": shop.ids("red"), "label": "red"}
    ),
    "relabel": lambda shop: shop.ok(
        "POST", "/relabel", json={"images": shop.ids("red"), "to": "new"}
    ),
    "rename": lambda shop: shop.ok("POST", "/rename", json={"old": "red", "new": "rot"}),
    "join": lambda shop: shop.ok(
        "POST", "/rename", json={"old": "red", "new": "green", "join": True}
    ),
    "lesson": lambda shop: shop.ok("POST", "/undo", json={"lesson": 1}),
    "crop": lambda shop: shop.ok("PUT", "/crop", json={"box": [0.1, 0.2, 0.9, 1]}),
    "tune": lambda shop: shop.ok("POST", "/tune", json={"precision": 0.5}),
}


@pytest.mark.parametrize("name", EDITS)
def test_undo_restores_the_model(shop, name):
    shop.teach("red", "green", [0])  # one image has two labels
    before, answer = contents(shop), shop.ask("red")
    change = EDITS[name](shop)
    assert contents(shop) != before
    shop.undo(change)
    assert contents(shop) == before
    assert shop.ask("red")["confidence"] == pytest.approx(answer["confidence"], abs=1e-3)
    assert shop.post(f"/changes/{change['change']}/undo").status_code == 404


def test_changes_unwind_back_to_an_empty_model(shop):
    for name in ("rename", "learn", "lesson"):
        EDITS[name](shop)
    shop.ok("POST", "/forget", json={"classes": ["blue", "green"]})
    assert shop.classes() == {}
    for change in reversed(shop.ok("GET", "/changes")[1:]):
        shop.undo(change)
    assert shop.classes() == {"red": 6}
    shop.undo(*shop.ok("GET", "/changes"))
    assert shop.classes() == {}


def test_a_correction_replaces_the_wrong_label(shop):
    learned = shop.teach("red", "green", [1], replace=True)
    assert (learned["conflicts"], shop.classes()) == ([], {"red": 5, "green": 7})
    assert len(shop.teach("red", "green", [2])["conflicts"]) == 1
    shop.teach("red", "red", [2], replace=True)
    assert shop.classes() == {"red": 5, "green": 7}


def test_an_undo_that_no_longer_fits_changes_nothing(shop):
    moved = EDITS["relabel"](shop)
    shop.ok("POST", "/forget", json={"images": shop.ids("new")[:1]})
    assert shop.post(f"/changes/{moved['change']}/undo").status_code == 400
    assert shop.classes() == {"green": 6, "new": 5}


def test_only_the_latest_changes_are_held(shop, monkeypatch):
    monkeypatch.setattr(limits, "UNDOABLE_CHANGES", 2)
    EDITS["rename"](shop)
    assert [each["description"] for each in shop.ok("GET", "/changes")] == [
        "Taught 6 images as “green”",
        "Renamed “red” to “rot”",
    ]


def test_a_preview_of_tuning_changes_nothing(shop):
    assert shop.ok("GET", "/tune?precision=0.5")["curve"]
    assert shop.ok("GET", "/info")["precision"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"classifier.fixed_size": True, "classifier.thumbnails": False},
        {"classifier.thumbnails": False, "classifier.keep_names": False},
    ],
)
def test_models_that_keep_less_still_learn_and_answer(start, settings):
    shop = start(settings)
    shop.teach("red"), shop.teach("green")
    assert shop.ask("red")["top"][0]["label"] == "red"
    assert [each["images"] for each in shop.ok("GET", "/classes")] == [6, 6]
    routes = ("/images", "/history", "/evaluate", "/audit", "/tune", "/images/0/thumbnail")
    assert max(shop.get(route).status_code for route in routes) < 500
    assert shop.post("/explain", content=png("red")).status_code < 500
