"""What the queue keeps, with embeddings chosen by hand."""

import hashlib
import io
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from everlearn.classifier.results import Prediction
from everlearn.live import review as module
from everlearn.live.review import Review, outcome
from everlearn.store.review import forget, review_path

UNKNOWN = Prediction("", None, 0.9, 0.0, [])


class Model:
    encoding_id = "by hand"

    def __init__(self):
        self.classes, self.taught, self.knows_axis = {"mug": 1}, set(), None

    def digest(self, file_digest, crop):
        return file_digest

    def knows(self, digests):
        return self.taught & set(digests)

    def predict_embeddings(self, embeddings, top):
        known = Prediction("", "mug", 1.0, 1.0, [])
        return [known if row.argmax() == self.knows_axis else UNKNOWN for row in embeddings]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "shop.everlearn").touch(0o600)
    return tmp_path / "shop.everlearn"


def offer(review, name, *axes, answer=UNKNOWN, **options):
    """Two images have the cosine 0.75 if they share three of four axes, and 0 if none."""
    embedding = np.bincount(axes, minlength=64).astype(np.float32)
    return review.offer(f"<{name}>".encode() * 9, answer, embedding, name=name, **options)


def digest(name):
    return hashlib.sha256(f"<{name}>".encode() * 9).digest()[:16]


def names(review):
    return [entry.name for entry in review.waiting()]


@pytest.mark.parametrize(
    ("label", "confidence", "familiarity", "expected"),
    [
        (None, 1, 0, "unknown"),
        ("mug", 0.69, 1, "unsure"),
        ("mug", 0.99, 0.1, "unfamiliar"),
        ("mug", 0.7, 0.15, "known"),
    ],
)
def test_all_but_known_images_are_kept(path, label, confidence, familiarity, expected):
    answer = Prediction("", label, confidence, familiarity, [])
    assert outcome(answer) == expected
    assert offer(Review(Model(), path), "a", 0, answer=answer) == (expected != "known")
    assert review_path(path).exists() == (expected != "known")


def test_the_queue_outlasts_its_process_and_is_as_private_as_the_model(path):
    first = Review(Model(), path)
    first.offer(b"file", UNKNOWN, np.ones(4), name="caf\udce9", crop=(0, 0, 0.5, 1))
    (entry,) = Review(Model(), path).waiting()
    assert (entry.name, entry.crop) == ("caf\udce9", (0, 0, 0.5, 1))
    assert first.file.picture(entry.digest) == b"file"
    assert sorted(each.name for each in path.parent.iterdir()) == ["shop.everlearn", "shop.review"]
    assert review_path(path).stat().st_mode == path.stat().st_mode


def test_a_near_duplicate_is_kept_only_if_its_answer_differs(path):
    review = Review(Model(), path)
    assert offer(review, "a", *range(50))
    assert not offer(review, "twin", *range(49))
    assert not review.offer(lambda: 1 / 0, UNKNOWN, (np.arange(64) < 50) * 1.0, name="unmade")
    assert offer(review, "unsure", *range(49), answer=Prediction("", "mug", 0.5, 1, []))


def test_like_frames_do_not_push_out_an_unusual_one(path):
    review = Review(Model(), path, 5)
    offer(review, "event", 60)
    for number in range(25):
        offer(review, f"frame {number}", 0, 1, 2, 3 + number)
    offer(review, "late event", 61)
    assert len(names(review)) == 5
    assert {"event", "late event"} < set(names(review))


def test_what_the_model_has_learned_makes_room_first(path):
    review = Review(model := Model(), path, 3)
    offer(review, "a", 0, 1, 2, 3), offer(review, "b", 0, 1, 2, 4), offer(review, "learned", 9)
    model.knows_axis = 9
    offer(review, "c", 10)
    assert names(review) == ["a", "b", "c"]


def test_bytes_and_held_images_are_bounded(path, monkeypatch):
    review = Review(model := Model(), path, 2)
    for number in range(9):
        offer(review, str(number), number)
        model.taught.add(digest(str(number)))
    assert [entry.name for entry in review.entries()] == list("45678")
    monkeypatch.setattr(module, "BYTES", 60)
    offer(review, "a", 20)
    assert [entry.name for entry in review.entries()] == ["8", "a"]


def test_a_taught_image_returns_when_the_model_no_longer_has_it(path):
    review = Review(model := Model(), path)
    offer(review, "a", 0)
    model.taught = {digest("a"), digest("b")}
    assert (offer(review, "b", 1), names(review)) == (False, [])
    model.taught = set()
    assert names(review) == ["a"]


def test_a_dismissed_scene_stays_away_but_a_photo_that_is_sent_again_returns(path):
    review = Review(Model(), path)
    offer(review, "a", 0)
    review.file.set_dismissed([digest("a")], module.time.time())
    assert not offer(review, "a", 0, source="camera")
    assert not offer(review, "twin", 0, source="request")
    assert offer(review, "a", 0, source="request")
    assert names(review) == ["a"]


def test_off_erases_and_stays_off(path):
    review, other = Review(Model(), path), Review(Model(), path)
    offer(review, "secret", 0)
    other.file.set_keeping(False)
    assert (offer(review, "b", 1), names(review)) == (False, [])
    assert b"secret" not in review_path(path).read_bytes()
    review_path(path).unlink()
    assert not review.keeping
    assert not Review(Model(), path).keeping


def test_forget_erases_every_region_by_any_name_of_the_model(path):
    (link := path.with_name("current")).symlink_to(path)
    forget(path, [digest("secret")])
    assert not review_path(path).exists()
    review = Review(Model(), link)
    offer(review, "secret", 0), offer(review, "secret", 1, crop=(0, 0, 1, 0.5))
    offer(review, "other", 2)
    review.file.set_marks("confirmed", [f"{digest('secret')[:8].hex()} secret"])
    forget(path, [digest("secret")])
    assert names(review) == ["other"]
    assert b"secret" not in review_path(path).read_bytes()


def test_a_damaged_queue_starts_afresh_and_a_strangers_file_is_left_alone(path):
    review = Review(Model(), path)
    offer(review, "a", 0)
    content = review_path(path).read_bytes()
    review_path(path).write_bytes(content[:100] + bytes(len(content) - 100))
    assert (offer(review, "b", 1), names(review)) == (True, ["b"])
    review_path(path).write_text("My review of the shop.")
    assert not offer(review, "c", 2)
    assert "shop.review" in review.problem
    assert review_path(path).read_text() == "My review of the shop."


def test_a_file_that_a_killed_process_had_only_begun_is_used(path):
    with closing(sqlite3.connect(review_path(path))) as database:
        database.execute("PRAGMA auto_vacuum = FULL")
    assert review_path(path).stat().st_size
    assert offer(Review(Model(), path), "a", 0)


def test_several_writers_lose_nothing(path):
    with ThreadPoolExecutor(4) as pool:
        kept = pool.map(lambda n: offer(Review(Model(), path), str(n), n), range(24))
        assert all(kept)
    assert len(names(Review(Model(), path))) == 24


def test_without_embeddings_pictures_are_compared_by_their_pixels(path):
    review, kept = Review(None, path), []
    for colour in ((200, 0, 0), (201, 1, 0), (0, 0, 200)):
        Image.new("RGB", (40, 30), colour).save(file := io.BytesIO(), "PNG")
        kept.append(review.offer(file.getvalue(), UNKNOWN, None, name=""))
    assert kept == [True, False, True]
