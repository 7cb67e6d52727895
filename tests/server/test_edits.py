"""One history: every change can be undone and redone, by any server and after a restart."""

import pytest
from serving import png

from everlearn import Classifier


def contents(client):
    images = client.ok("GET", "/images")["images"]
    info = client.ok("GET", "/info")
    thumbnails = {client.get(f"/images/{each['id']}/thumbnail").status_code for each in images}
    samples = sorted((each["id"], each["label"], each["path"], each["lesson"]) for each in images)
    return samples, thumbnails, info["settings"], info["precision"]


def post(client, route, **body):
    return client.ok("POST", route, json=body)


EDITS = {
    "learn": lambda shop: shop.teach("blue"),
    "correct": lambda shop: shop.teach("red", "green", [1], replace=True),
    "class": lambda shop: post(shop, "/remove", classes=["red"]),
    "images": lambda shop: post(shop, "/remove", images=shop.ids("red")[:2], label="red"),
    "relabel": lambda shop: post(shop, "/relabel", images=shop.ids("red"), to="new"),
    "rename": lambda shop: post(shop, "/rename", old="red", new="rot"),
    "join": lambda shop: post(shop, "/rename", old="red", new="green", join=True),
    "lesson": lambda shop: post(shop, "/undo", lesson=1),
    "crop": lambda shop: shop.ok("PUT", "/crop", json={"box": [0, 0.2, 0.9, 1], "taught": "keep"}),
    "tune": lambda shop: post(shop, "/tune", precision=0.5),
}


@pytest.mark.parametrize("name", EDITS)
def test_another_server_undoes_and_redoes_a_change_once(shop, start, name):
    before = contents(shop)
    change = {"change": EDITS[name](shop)["change"]}
    after, other = contents(shop), start()
    assert after != before
    assert other.ok("GET", "/status")["undo"]["change"] == change["change"]
    assert post(other, "/undo", **change)["undone"]
    assert shop.refusal("POST", "/undo", json=change) == (409, "not_latest")
    assert contents(shop) == before
    assert shop.ok("GET", "/status")["redo"]["change"] == change["change"]
    post(shop, "/redo", **change)
    assert other.refusal("POST", "/redo", json=change) == (409, "not_latest")
    assert contents(other) == after


def test_undo_takes_back_the_relabelling_and_not_the_lesson(shop):
    post(shop, "/relabel", images=shop.ids("red")[:1], to="green")
    assert shop.ok("POST", "/undo")["kind"] == "relabel"
    assert shop.classes() == {"red": 6, "green": 6}
    shop.ok("POST", "/undo"), shop.ok("POST", "/undo")
    assert shop.refusal("POST", "/undo") == (400, "nothing_to_undo")


def test_a_change_is_taken_back_by_its_id_where_that_is_exact(shop):
    lesson, removal = shop.teach("blue"), post(shop, "/remove", classes=["red"])
    renaming = post(shop, "/rename", old="green", new="grün")
    for change in (lesson, removal):
        shop.ok("POST", f"/changes/{change['change']}/undo")
    assert shop.classes() == {"red": 6, "grün": 6}
    assert shop.refusal("POST", f"/changes/{renaming['change']}/undo") == (409, "not_latest")


def test_what_is_removed_can_be_restored_under_its_new_name(shop):
    post(shop, "/remove", images=shop.ids("red")[:2])
    post(shop, "/rename", old="red", new="rot")
    (removed,) = shop.ok("GET", "/removed")
    post(shop, "/restore", change=removed["change"])
    assert (shop.classes(), shop.ok("GET", "/removed")) == ({"rot": 6, "green": 6}, [])


def test_what_was_undone_and_then_forgotten_never_returns(shop, path):
    lesson = shop.teach("blue", "person")
    shop.undo(lesson)
    Classifier.shared(path).forget("person")
    for route in ("/redo", "/restore", "/undo"):
        assert not shop.post(route, json={"change": lesson["change"]}).is_success
    assert "person" not in shop.get("/changes").text + shop.get("/status").text
    assert b"person" not in path.read_bytes()


def test_forget_cannot_be_undone_and_can_empty_the_bin(shop):
    post(shop, "/remove", classes=["green"])
    erased = post(shop, "/forget", classes=["red"])
    assert not shop.post("/undo", json={"change": erased["change"]}).is_success
    assert len(shop.ok("GET", "/removed")) == 1
    post(shop, "/forget", removed=True)
    assert (shop.classes(), shop.ok("GET", "/removed")) == ({}, [])


def test_a_class_without_images_lasts_and_follows_its_first_lesson(shop, start):
    def listed(client):
        return {each["name"]: each["images"] for each in client.ok("GET", "/classes")[2:]}

    revision = shop.ok("GET", "/status")["revision"]
    post(shop, "/classes", name="bleu")
    assert shop.ok("GET", "/status")["revision"] != revision
    assert post(shop, "/rename", old="bleu", new="blue")["change"] is None
    assert (listed(start()), shop.ids("blue")) == ({"blue": 0}, [])
    for name in ("red", "blue"):
        assert shop.refusal("POST", "/classes", json={"name": name}) == (400, "class_exists")
    lesson = shop.teach("blue")
    assert listed(shop) == {"blue": 6}
    shop.undo(lesson)
    assert listed(shop) == {"blue": 0}
    post(shop, "/remove", classes=["blue"])
    assert listed(shop) == {}
    post(shop, "/redo"), post(shop, "/rename", old="blue", new="navy")
    assert listed(shop) == {"navy": 6}


def test_a_label_that_was_found_right_stays_so(shop, start):
    id = shop.ids("red")[0]
    for confirmed in (True, False):
        body = {"images": [id], "label": "red", "confirmed": confirmed}
        assert shop.post("/audit/confirm", json=body).status_code == 204
        suspects = start().ok("GET", "/audit?label=red&suggested=green")
        assert len(suspects) == 6
        assert [each["id"] for each in suspects if each["confirmed"]] == [id][:confirmed]


def test_a_crop_needs_a_decision_and_a_size(shop):
    assert shop.refusal("PUT", "/crop", json={"box": [0, 0, 0.5, 1]}) == (400, "crop_undecided")
    slip = {"box": [0.5, 0.5, 0.502, 0.9], "taught": "keep"}
    assert shop.refusal("PUT", "/crop", json=slip) == (400, "bad_input")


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
    routes += ("/status", "/changes", "/removed", "/review")
    assert max(shop.get(route).status_code for route in routes) < 500
    assert shop.post("/explain", content=png("red")).status_code < 500
