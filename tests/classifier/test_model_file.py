import copy
import os
import resource
import shutil
import signal
import sqlite3
import threading
from contextlib import closing

import pytest
from teaching import NARROW, answers, pairs, photo, tiny, write_photos
from tiny_dinov2 import tiny_settings, write_weights

from everlearn import Classifier, InputError
from everlearn.classifier.errors import (
    CannotWrite,
    ChangedMeanwhile,
    Damaged,
    ModelGone,
    NotLatest,
)
from everlearn.store.embedding_cache import EmbeddingCache


@pytest.fixture
def path(weights, tmp_path):
    settings = tiny_settings(weights, method__views=NARROW, classifier__thumbnails=True)
    with Classifier.editing(tmp_path / "model", settings=settings) as classifier:
        classifier.learn(pairs("red"))
    return tmp_path / "model"


@pytest.fixture
def other(weights, tmp_path):
    """Another model's file."""
    classifier = tiny(weights, method__views=NARROW)
    classifier.learn(pairs("blue"))
    classifier.learn(pairs("pink"))
    classifier.save(tmp_path / "other")
    return tmp_path / "other"


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_a_copy_of_the_one_file_has_every_lesson(path, tmp_path):
    server = Classifier.shared(path)
    server.learn(pairs("blue"))
    assert [each.name for each in tmp_path.iterdir()] == ["model"]
    copied = Classifier.load(shutil.copy(path, tmp_path / "copy"))
    assert (copied.changes(), copied.samples()) == (server.changes(), server.samples())
    assert answers(copied) == pytest.approx(answers(server), abs=1e-6)


def test_two_servers_and_a_command_lose_nothing(path):
    server, second = Classifier.shared(path), Classifier.shared(path)
    second.learn(pairs("blue"))
    with Classifier.editing(path) as command:
        command.learn(pairs("green"))
    server.forget("blue")
    assert (second.refresh(), second.refresh()) == (True, False)
    assert second.classes == Classifier.load(path).classes == {"red": 6, "green": 6}
    assert answers(second) == pytest.approx(answers(server), abs=1e-6)


@pytest.mark.parametrize("deploy", ["rename", "copy", "link"])
def test_a_model_that_is_deployed_under_a_server_is_served_and_not_overwritten(path, other, deploy):
    link = path.with_name("current")
    link.symlink_to(path)
    server = Classifier.shared(link)
    server.learn(pairs("green"))
    change = server.last_change.id
    if deploy == "link":
        link.unlink()
        link.symlink_to(other)
    else:
        (shutil.move if deploy == "rename" else shutil.copy)(other, path)
    with pytest.raises(NotLatest):  # although its last lesson has the same number
        server.undo(change=change)
    server.learn(pairs("yellow"))
    assert server.classes == Classifier.load(link).classes == {"blue": 6, "pink": 6, "yellow": 6}


def test_a_lesson_is_read_again_if_the_crop_changes_meanwhile(path, encoded):
    server, crops = Classifier.shared(path), [(0, 0, 0.5, 1)]

    def meanwhile(done, total):
        if crops:
            Classifier.shared(path).set_crop(crops.pop(), "keep")

    server.learn(pairs("blue"), progress=meanwhile)
    assert encoded == [6, 6]
    assert server.learn(pairs("blue")).repeated == 6
    assert encoded == [6, 6]


def test_a_file_that_is_moved_away_is_not_made_again(path):
    server = Classifier.shared(path)
    path.rename(path.with_name("moved"))
    for call in (server.refresh, lambda: server.learn(pairs("blue"))):
        with pytest.raises(ModelGone):
            call()
    assert not path.exists()
    assert server.predict(photo("red", 9))[0].top[0].label == "red"


def test_saving_over_another_program_s_change_is_refused(path):
    first, second = Classifier.load(path), Classifier.load(path)
    first.learn(pairs("blue"))
    second.learn(pairs("green"))
    for _ in range(2):
        first.save(path)
    with pytest.raises(ChangedMeanwhile):
        second.save(path)
    assert Classifier.load(path).classes == {"red": 6, "blue": 6}


def test_saving_over_a_newly_deployed_model_or_a_changed_copy_is_refused(path, other, tmp_path):
    (link := tmp_path / "current").symlink_to(path)
    classifier = Classifier.load(link)
    classifier.save(tmp_path / "copy")
    Classifier.shared(tmp_path / "copy").learn(pairs("green"))
    link.unlink()
    link.symlink_to(other)
    for target in (link, tmp_path / "copy"):
        with pytest.raises(ChangedMeanwhile):
            classifier.save(target)


def test_a_model_can_be_copied_inside_its_block(path, tmp_path):
    with Classifier.editing(path) as classifier:
        classifier.learn(pairs("blue"))
        assert classifier.select("blue").classes == {"blue": 6}
        assert copy.deepcopy(classifier).classes == {"red": 6, "blue": 6}
        classifier.export(tmp_path / "shared.everlearn")


def test_what_a_later_lesson_overruled_or_undo_took_back_can_be_erased(path, tmp_path):
    server, shared = Classifier.shared(path), tmp_path / "shared.everlearn"
    server.learn(photo("pink", 0), "Alice")
    server.learn(photo("pink", 0), "pink")
    server.export(shared)
    assert b"Alice" not in shared.read_bytes()
    paths = [each.path for each in server.samples()]
    server.learn([photo("red", 5)], "Bob", note="private")
    server.undo()
    assert [each.path for each in server.samples()] == paths
    server.forget(removed=True)
    assert not any(trace in path.read_bytes() for trace in (b"Bob", b"private"))


def test_save_does_not_replace_a_file_of_another_kind(path, tmp_path):
    photo("red", 0).save(picture := tmp_path / "photo.png")
    run_sql(tmp_path / "notes.db", "CREATE TABLE notes (text)")
    for target in (picture, tmp_path / "notes.db"):
        before = target.read_bytes()
        with pytest.raises(InputError, match="not a model file"):
            Classifier.load(path).save(target)
        assert target.read_bytes() == before


def test_a_pipe_is_no_place_for_a_model(path, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="no ordinary file"):
        Classifier.load(path).save(tmp_path / "pipe")


def test_a_failed_block_changes_nothing(path, weights, tmp_path):
    before = path.read_bytes()
    for target in (path, tmp_path / "new"):
        editing = Classifier.editing(target, settings={"model.encoder_weights": weights})
        with pytest.raises(KeyboardInterrupt), editing as classifier:
            classifier.learn(pairs("blue"))
            raise KeyboardInterrupt
        assert "blue" not in classifier.classes
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_after_its_block_a_classifier_is_a_copy(path):
    with Classifier.editing(path) as classifier:
        classifier.learn(pairs("blue"))
    classifier.learn(pairs("green"))
    assert list(Classifier.load(path).classes) == ["red", "blue"]
    classifier.save(path)
    assert list(Classifier.load(path).classes) == ["red", "blue", "green"]


def test_a_lesson_that_the_disk_cannot_take_is_refused(path):
    server, limits = Classifier.shared(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, limits[1]))
    try:
        with pytest.raises(CannotWrite):
            server.learn(pairs("blue", numbers=range(30)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert server.classes == Classifier.load(path).classes == {"red": 6}


def test_two_writers_at_once_lose_nothing(path, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr("everlearn.store.database.warn", lambda _: waiting.set())
    thread = threading.Thread(target=lambda: Classifier.shared(path).learn(pairs("green")))
    with Classifier.editing(path) as classifier:
        classifier.learn(pairs("blue"))
        thread.start()
        assert waiting.wait(60)
        assert Classifier.load(path).classes == {"red": 6}
    thread.join()
    assert Classifier.load(path).classes == {"red": 6, "blue": 6, "green": 6}


def test_a_large_model_keeps_a_checkpoint_and_stays_exact(path, weights, monkeypatch):
    monkeypatch.setattr("everlearn.classifier.fitting._BEHIND_AT_MOST", 10)
    server, query = Classifier.shared(path), "SELECT name, checksum FROM arrays"
    server.learn(pairs("blue", "green"))
    checkpoint = run_sql(path, query)
    server.learn(photo("pink", 0), "pink")
    server.remove("green")
    assert run_sql(path, query) == checkpoint != []
    at_once = tiny(weights, method__views=NARROW)
    at_once.learn([*pairs("red", "blue"), (photo("pink", 0), "pink")])
    assert answers(Classifier.load(path)) == pytest.approx(answers(at_once), abs=1e-5)
    server.forget(removed=True)
    assert answers(Classifier.load(path)) == pytest.approx(answers(at_once), abs=1e-5)


def interrupt_after_one_batch(path, monkeypatch, examples):
    def add_then_interrupt(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    add = EmbeddingCache.add
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddingCache, "add", add_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            Classifier.shared(path).learn(examples)
    return EmbeddingCache.of_lessons(path).path


@pytest.mark.parametrize(("damage", "encoded_again"), [(None, 6), ("cut", 70), ("zeroed", 70)])
def test_an_interrupted_learn_keeps_the_model_and_its_work(
    path, weights, monkeypatch, encoded, damage, encoded_again
):
    before, examples = path.read_bytes(), pairs("blue", numbers=range(70))
    journal = interrupt_after_one_batch(path, monkeypatch, examples)
    assert path.read_bytes() == before
    if damage == "cut":
        journal.write_bytes(journal.read_bytes()[100:])
    elif damage == "zeroed":
        run_sql(journal, "UPDATE embeddings SET data = zeroblob(length(data))")
    encoded.clear()
    Classifier.shared(path).learn(examples)
    assert (sum(encoded), journal.exists()) == (encoded_again, False)
    unbroken = tiny(weights, method__views=NARROW)
    unbroken.learn(pairs("red") + examples)
    assert answers(Classifier.load(path)) == pytest.approx(answers(unbroken), abs=1e-4)


def test_another_encoder_does_not_use_the_journal(path, weights, monkeypatch, encoded):
    examples = pairs("blue", numbers=range(40))
    interrupt_after_one_batch(path, monkeypatch, examples)
    path.unlink()
    encoded.clear()
    Classifier.shared(path, settings=tiny_settings(weights, data__size=42)).learn(examples)
    assert encoded == [40]


def test_forget_erases_from_the_file_and_the_journal(path, monkeypatch, tmp_path):
    server = Classifier.shared(path)
    server.learn(write_photos(tmp_path / "secret", "pink"), note="private")
    traces = [b"pink", b"secret", b"private", server.thumbnail(server.samples("pink")[0].id)]
    journal = interrupt_after_one_batch(path, monkeypatch, pairs("pink", numbers=range(50)))
    assert all(trace in path.read_bytes() for trace in traces)
    server.forget("pink")
    assert not any(trace in path.read_bytes() for trace in traces)
    assert not journal.exists()


def test_learn_works_without_a_cache_folder(path, monkeypatch, caplog):
    monkeypatch.setenv("EVERLEARN_CACHE", str(path))  # a file, so no folder can be made there
    assert Classifier.shared(path).learn(pairs("blue", numbers=range(40))).added == 40
    assert "An interruption would lose" in caplog.text


def test_the_copy_to_share_answers_alike_and_holds_nothing_private(path, weights, tmp_path):
    server, shared = Classifier.shared(path), tmp_path / "shared.everlearn"
    server.learn(write_photos(tmp_path / "secret", "blue", "pink"), note="private")
    server.rename("blue", "navy")
    server.remove("pink")
    traces = [b"secret", b"private", b"pink", b"blue", b"\xff\xd8\xff\xe0", bytes(weights)]
    assert all(trace in path.read_bytes() for trace in traces)
    for _ in range(2):
        server.export(shared)
    assert not any(trace in shared.read_bytes() for trace in traces)
    received = Classifier.shared(shared, settings={"model.encoder_weights": weights})
    assert answers(received) == pytest.approx(answers(server), abs=1e-6)
    received.learn(pairs("green"))
    with pytest.raises(InputError, match="would replace it"):
        server.export(shared)


def test_other_weights_are_refused_and_moved_ones_are_found(path, weights, tmp_path):
    other, moved = write_weights(tmp_path / "other", seed=1), shutil.copy(weights, tmp_path / "w")
    with pytest.raises(InputError, match=r"needs the weights of \S+ with SHA-256 \w{64}"):
        Classifier.load(path, settings={"model.encoder_weights": other}).predict(photo("red", 0))
    found = Classifier.load(path, settings={"model.encoder_weights": moved})
    assert answers(found) == answers(Classifier.load(path))
    found.save(path)
    assert Classifier.load(path).info()["settings"]["model.encoder_weights"] == str(moved)


def test_settings_of_an_existing_model_may_be_repeated_but_not_changed(path, weights):
    Classifier.load(path, settings=tiny_settings(weights))
    changes = {"method.name": "ridge", "model.encoder": "resnet18", "classifier.fixed_size": True}
    for key, value in changes.items():
        with pytest.raises(InputError, match=f"created with {key}="):
            Classifier.load(path, settings={key: value})


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TRIGGER t AFTER INSERT ON labels BEGIN DELETE FROM images; END",
        "CREATE VIEW v AS SELECT 1",
        "PRAGMA application_id = 1",
        "UPDATE features SET data = zeroblob(length(data))",
        "DELETE FROM features",
        "DELETE FROM names",
        "UPDATE facts SET value = '3' WHERE key = 'settings'",
        "UPDATE labels SET class = 'text'",
    ],
)
def test_a_damaged_or_foreign_file_is_refused(path, statement):
    run_sql(path, statement)
    with pytest.raises(Damaged):
        Classifier.load(path)


def test_a_cut_or_newer_file_is_refused(path):
    run_sql(path, "PRAGMA user_version = 4")
    with pytest.raises(InputError, match="format version 4"):
        Classifier.load(path)
    run_sql(path, "PRAGMA user_version = 3")
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(Damaged):
        Classifier.load(path)
