from serving import png

from everlearn.classifier.results import Prediction
from everlearn.server import limits
from everlearn.server.review import Review
from everlearn.server.uploads import Upload


def kept(client, query=""):
    groups = client.ok("GET", f"/review{query}")
    return [[image["id"] for image in group["images"]] for group in groups]


def test_unknown_images_are_grouped_labelled_and_dismissed(seasoned):
    for colour, numbers in {"blue": range(6), "pink": range(4), "red": [0]}.items():
        for number in (*numbers, 0):
            seasoned.ask(colour, number)
    seasoned.ask("blue", 50, keep=False)
    assert list(map(len, kept(seasoned))) == [10]
    blue, pink = kept(seasoned, "?by_look=true")
    assert (len(blue), len(pink)) == (6, 4)
    assert seasoned.get(f"/review/{blue[0]}/thumbnail").headers["Content-Type"] == "image/jpeg"

    taught = seasoned.ok("POST", "/review/label", json={"images": blue, "label": "blue"})
    assert (seasoned.ask("blue", 0)["label"], kept(seasoned)) == ("blue", [pink])
    dismissed = seasoned.ok("POST", "/review/dismiss", json={"images": pink})
    assert kept(seasoned) == []
    seasoned.undo(dismissed), seasoned.undo(taught)
    assert (kept(seasoned, "?by_look=true"), list(seasoned.classes())) == (
        [blue, pink],
        ["red", "green"],
    )


def test_switching_off_drops_what_was_kept(seasoned):
    seasoned.ask("pink")
    ((key,),) = kept(seasoned)
    seasoned.ok("PUT", "/review/keeping", json={"keeping": False})
    seasoned.ask("pink", 1)
    assert seasoned.ok("GET", "/status")["review"]["images"] == 0
    assert seasoned.get(f"/review/{key}/thumbnail").status_code == 404


def test_keep_0_cannot_be_overruled(start):
    assert start(keep=0).put("/review/keeping", json={"keeping": True}).status_code == 400


def test_settled_and_then_old_images_make_room(monkeypatch):
    review = Review(3)

    def offer(name, label=None, confidence=1.0, size=10):
        review.offer(Upload(name.encode() * size, name), Prediction(name, label, confidence, 0, []))
        return "".join(frame.upload.name for frame in review.waiting())

    assert [offer("a"), offer("b", "mug", 0.69), offer("x", "mug", 0.7)] == ["a", "ba", "ba"]
    review.settle([review.waiting()[0].id])
    assert [offer("c"), offer("d"), offer("e")] == ["ca", "dca", "edc"]
    monkeypatch.setattr(limits, "KEPT_BYTES", 100)
    assert offer("f", size=90) == "fe"


def test_hugging_faces_route_feeds_review_too(seasoned):
    seasoned.ok("POST", "/hf", content=png("pink"))
    assert len(kept(seasoned)) == 1
