"""Review and the inbox over HTTP. What the queue keeps is tested in live/test_review_queue.py."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image
from serving import in_thread, png, until
from teaching import write_photos

from everlearn import Classifier, InputError
from everlearn.classifier.results import Prediction
from everlearn.live.exported import ExportedFile
from everlearn.server import inbox, pictures
from everlearn.server.listing import Answered, suggestion_for
from everlearn.server.service import Service
from everlearn.store.review import ReviewFile


@pytest.fixture(autouse=True)
def no_near_duplicates(monkeypatch):
    """To the tiny encoder, all photos of a colour are."""
    monkeypatch.setattr("everlearn.live.review._NEAR", 2)


def send(client, colour, numbers=(0,), **query):
    for number in numbers:
        client.ask(colour, number, name=f"{colour}{number}", **query)


def ids(client, start=""):
    return sorted(each["id"] for name, each in client.kept().items() if name.startswith(start))


def label(client, images, label):
    return client.ok("POST", "/review/label", json={"images": images, "label": label})


def test_look_alikes_are_grouped_labelled_and_dismissed(seasoned, start):
    send(seasoned, "blue", [*range(6), 0]), send(seasoned, "pink", range(4))
    send(seasoned, "blue", [50], keep=False)
    shop = start()
    groups = shop.ok("GET", "/review")
    assert [{image["name"][:4] for image in each["images"]} for each in groups] == [
        {"blue"},
        {"pink"},
    ]
    assert [(len(each["images"]), each["suggested"]) for each in groups] == [(6, None), (4, None)]
    assert len(shop.ok("GET", "/review?by_look=false")) == 1
    blue, pink = ids(shop, "blue"), ids(shop, "pink")

    taught = label(shop, blue, "blue")
    assert (shop.ask("blue", 0)["label"], ids(shop)) == ("blue", pink)
    shop.ok("POST", "/review/dismiss", json={"images": pink})
    assert (ids(shop), shop.ok("GET", "/status")["review"]["images"]) == ([], 0)
    shop.ok("POST", "/review/restore", json={"images": pink}), shop.undo(taught)
    assert (ids(shop), list(shop.classes())) == (sorted(blue + pink), ["red", "rose"])


@pytest.mark.parametrize(
    ("familiarities", "suggested"),
    [([0.1], "mug"), ([0.1, 0.1, 0.9], None), ([0.1, 0.9, 0.9], "mug")],
)
def test_no_class_is_suggested_for_a_group_that_is_unlike_it(familiarities, suggested):
    group = [Answered(None, Prediction("", "mug", 0.6, each, [])) for each in familiarities]
    assert suggestion_for(group) == suggested


def test_answers_come_from_the_present_model(seasoned):
    send(seasoned, "blue", [50, 51])
    seasoned.teach("blue", numbers=range(40))
    seasoned.ok("POST", "/rename", json={"old": "blue", "new": "navy"})
    assert {image["prediction"]["top"][0]["label"] for image in seasoned.kept().values()} == {
        "navy"
    }
    stale = {"images": ids(seasoned), "label": "navy"}
    seasoned.teach("blue", "corrected on Try", [50])
    assert seasoned.refusal("POST", "/review/label", json=stale) == (409, "not_latest")
    assert list(seasoned.kept()) == ["blue51"]
    seasoned.ok("PUT", "/crop", json={"box": [0, 0, 0.5, 0.5], "taught": "keep"})
    expected = seasoned.ask("blue", 51, keep=False)["familiarity"]
    found = seasoned.kept()["blue51"]["prediction"]["familiarity"]
    assert found == pytest.approx(expected, abs=0.02)
    seasoned.ok("POST", "/remove", json={"classes": list(seasoned.classes())})
    assert seasoned.kept()["blue51"]["prediction"] is None


def test_regions_are_shown_and_taught_where_they_are(seasoned):
    for name, crop in {"left": "0,0,0.25,1", "whole": "0,0,1,1"}.items():
        seasoned.ask("blue", 0, name=name, crop=crop)
    for route in ("thumbnail", "picture"):
        jpeg = seasoned.get(f"/review/{ids(seasoned, 'left')[0]}/{route}").content
        assert Image.open(io.BytesIO(jpeg)).size == (8, 32)
    taught = label(seasoned, ids(seasoned), "blue")
    assert (taught["added"], len(taught["changes"])) == (2, 2)
    assert (seasoned.kept(), seasoned.classes()["blue"]) == ({}, 2)


def test_forget_erases_from_review_in_any_process(seasoned, path):
    send(seasoned, "blue"), send(seasoned, "pink")
    (blue,) = ids(seasoned, "blue")
    assert seasoned.get(f"/review/{blue}/thumbnail").is_success
    label(seasoned, [blue], "person")
    assert png("blue")[100:200] in path.with_suffix(".review").read_bytes()
    Classifier.shared(path).forget("person")
    assert seasoned.get(f"/review/{blue}/thumbnail").status_code == 404
    assert list(seasoned.kept()) == ["pink0"]
    assert png("blue")[100:200] not in path.with_suffix(".review").read_bytes()


def test_switching_off_erases_and_outlasts_a_restart(seasoned, start):
    send(seasoned, "pink")
    (id,) = ids(seasoned)
    seasoned.ok("PUT", "/review/keeping", json={"keeping": False})
    shop = start()
    send(shop, "pink", [1])
    assert (shop.kept(), shop.ok("GET", "/status")["review"]["keeping"]) == ({}, False)
    assert shop.get(f"/review/{id}/thumbnail").status_code == 404
    assert start(keep=0).put("/review/keeping", json={"keeping": True}).status_code == 400


def test_every_route_that_answers_feeds_review(seasoned):
    for number, route in enumerate(("/hf", "/explain", "/predict")):
        seasoned.ok("POST", route, content=png("pink", number))
    assert seasoned.ok("GET", "/status")["review"]["images"] == 3


def test_a_thumbnail_is_decoded_once_however_often_it_is_asked_for(seasoned, monkeypatch):
    send(seasoned, "pink")
    route, decoded, picture = f"/review/{ids(seasoned)[0]}/thumbnail", [], pictures.picture
    monkeypatch.setattr(pictures, "picture", lambda *given: decoded.append(1) or picture(*given))
    with ThreadPoolExecutor(6) as pool:
        assert all(answer.is_success for answer in pool.map(seasoned.get, [route] * 6))
    assert decoded == [1]


def test_an_export_keeps_images_for_its_model_only_if_asked_to(seasoned, path):
    (exported := path.with_suffix(".onnx")).write_bytes(seasoned.get("/model.onnx").content)
    with in_thread(Service(ExportedFile(exported), exported)) as replica:
        send(replica, "pink")
        assert not path.with_suffix(".review").exists()
    with in_thread(Service(ExportedFile(exported), exported, keep=5)) as replica:
        send(replica, "pink")
        assert replica.kept()["pink0"]["kind"] == "unknown"
        assert replica.get(f"/review/{ids(replica)[0]}/thumbnail").is_success
    assert label(seasoned, ids(seasoned), "pink")["added"] == 1


def test_a_pile_is_labelled_in_rounds_and_then_sorted(start, tmp_path, monkeypatch):
    def ready():
        status = until(lambda: (s := shop.ok("GET", "/status")["inbox"])["state"] == "ready" and s)
        assert status["problem"] is None
        return status

    monkeypatch.setattr(inbox, "ROUND", 3)
    pile = write_photos(tmp_path / "pile", "red", "green", "blue", numbers=range(12))
    (pile / "damaged.png").write_bytes(b"no")
    shop = start(inbox=pile, keep=0)
    ready()
    first = shop.kept()
    assert {name.partition("/")[0] for name in first} == {"red", "green", "blue"}
    assert shop.refusal("POST", "/inbox/sort") == (400, "no_classes")
    assert start(inbox=pile).kept().keys() == first.keys()
    assert start().kept() == {}
    assert shop.get(f"/review/{ids(shop)[0]}/picture").is_success

    label(shop, ids(shop, "red"), "red"), label(shop, ids(shop, "green"), "green")
    shop.ok("POST", "/review/dismiss", json={"images": ids(shop)})
    ready()
    assert shop.kept()
    assert not shop.kept().keys() & first.keys()
    assert all((pile / each["path"]).is_file() for each in shop.ok("GET", "/images")["images"])

    for folder in ("pile-sorted", "pile-sorted-2"):
        assert shop.post("/inbox/sort").status_code == 202
        result = ready()["sorted"]
        assert result["folder"] == str(tmp_path / folder)
        assert sum(result["classes"].values()) + result["unknown"] == 36
        assert len(list((tmp_path / folder).glob("*/*"))) == len(list(pile.glob("*/*"))) == 36


def test_a_file_whose_pages_were_sorted_is_not_left_out(start, tmp_path):
    pile = write_photos(tmp_path / "pile", "red", numbers=range(2))
    first, second = (Image.open(io.BytesIO(png(colour))) for colour in ("green", "blue"))
    first.save(pile / "scan.tif", save_all=True, append_images=[second])
    shop = start(inbox=pile)
    shop.service.classifier.learn([pile / "red/shot0.png"], ["red"])

    until(lambda: shop.post("/inbox/sort").status_code == 202)
    result = until(lambda: shop.ok("GET", "/status")["inbox"]["sorted"])
    assert sum(result["classes"].values()) + result["unknown"] == 4
    assert result["left_out_names"] == []


def test_sorting_goes_by_labels_and_names_what_it_left_out(start, tmp_path, monkeypatch):
    monkeypatch.setattr("everlearn.classifier.predicting.UNKNOWN_THRESHOLD", 2)  # it knows nothing
    pile = write_photos(tmp_path / "pile", "red", numbers=range(3))
    (pile / "cut.png").write_bytes(b"no")
    (pile / "notes.txt").write_text("Tuesday")
    shop = start(inbox=pile)
    shop.service.classifier.learn([pile / "red/shot0.png", pile / "red/shot1.png"], ["a", "b"])

    until(lambda: shop.post("/inbox/sort").status_code == 202)
    result = until(lambda: shop.ok("GET", "/status")["inbox"]["sorted"])
    assert (result["classes"], result["unknown"]) == ({"a": 1, "b": 1}, 1)
    assert (result["left_out"], result["left_out_names"]) == (2, ["cut.png", "notes.txt"])
    copies = {file.name: file.parent.name for file in tmp_path.glob("pile-sorted/*/*")}
    assert copies == {"shot0.png": "a", "shot1.png": "b", "shot2.png": "unknown"}


def test_a_round_stays_in_groups_that_would_be_joined_otherwise(
    seasoned, start, tmp_path, monkeypatch
):
    joining = "everlearn.classifier.upkeep.discovery.join_alike"
    monkeypatch.setattr(joining, lambda labels, *_: 0 * labels)
    send(seasoned, "blue", range(6)), send(seasoned, "pink", range(4))
    assert len(seasoned.ok("GET", "/review")) == 1
    shop = start(inbox=write_photos(tmp_path / "pile", "yellow", numbers=range(3)))
    until(lambda: shop.ok("GET", "/status")["inbox"]["state"] == "ready")
    assert len(shop.ok("GET", "/review")) > 1


def test_an_inbox_fills_when_photos_arrive_and_copies_stay_dismissed(start, tmp_path, monkeypatch):
    def waiting():
        for _ in range(2):  # a round that was running may have missed the latest files
            until(lambda: shop.ok("GET", "/status")["inbox"]["state"] == "ready")
        return ids(shop)

    monkeypatch.setattr(inbox, "_LOOK_SECONDS", 0)
    (pile := tmp_path / "pile").mkdir()
    shop = start(inbox=pile)
    assert waiting() == []
    for number in range(2):
        for name in (f"{number}.png", f"{number} (1).png"):
            (pile / name).write_bytes(png("red", number))
        (id,) = until(waiting)
        assert next(iter(shop.kept())).startswith(str(number))
        assert not shop.ok("GET", "/status")["inbox"]["used_up"]
        shop.ok("POST", "/review/dismiss", json={"images": [id]})
        assert waiting() == []
        assert shop.ok("GET", "/status")["inbox"]["used_up"]


def test_forget_erases_pictures_that_only_review_has(seasoned, path):
    def held():
        return {entry.name for entry in ReviewFile(path).entries()}

    send(seasoned, "blue", range(4))
    seasoned.ok("POST", "/review/dismiss", json={"images": ids(seasoned, "blue1")})
    seasoned.undo(label(seasoned, ids(seasoned, "blue2"), "blue"))
    model = Classifier.shared(path)
    assert model.forget(images=[png("blue", 0)], dry_run=True) == 1
    assert len(held()) == 4
    assert model.forget(images=[png("blue", 0)]) == 1
    assert held() == {"blue1", "blue2", "blue3"}
    with pytest.raises(InputError):
        model.forget(images=[png("blue", 0)])
    assert model.forget(removed=True) == 2
    assert held() == {"blue3"}


def test_a_start_drops_what_was_dismissed_long_ago(seasoned, start, path):
    send(seasoned, "blue", range(3))
    file = ReviewFile(path)
    for entry, days in zip(file.entries(), (31, 29), strict=False):
        file.set_dismissed([entry.digest], time.time() - days * 24 * 3600)
    start()
    assert [entry.name for entry in file.entries()] == ["blue1", "blue2"]


def test_the_browser_stores_no_picture(seasoned):
    send(seasoned, "blue")
    for route in ("thumbnail", "picture"):
        answer = seasoned.get(f"/review/{ids(seasoned)[0]}/{route}")
        assert (answer.status_code, answer.headers["Cache-Control"]) == (200, "no-store")


def test_an_empty_class_is_spelt_as_a_taught_one(start):
    shop = start()
    shop.ok("POST", "/classes", json={"name": "a\xa0b"})
    shop.teach("red", "a\xa0b", [0])
    assert [(each["name"], each["images"]) for each in shop.ok("GET", "/classes")] == [("a b", 1)]
