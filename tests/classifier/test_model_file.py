import json
import lzma
import shutil
import threading
from pathlib import Path

import pytest
from teaching import NARROW, answers, pairs, photo, tiny, tiny_settings, write_weights

from everlearn import Classifier, EverlearnError, InputError
from everlearn.classifier.journal import Journal
from everlearn.core import tensor_file

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(weights, tmp_path):
    with Classifier.editing(tmp_path / "model", settings=tiny_settings(weights)) as classifier:
        classifier.learn(pairs("red"))
    return tmp_path / "model"


def interrupt_after_one_batch(path, monkeypatch, examples):
    def add_then_interrupt(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    add = Journal.add
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", add_then_interrupt)
        with pytest.raises(KeyboardInterrupt), Classifier.editing(path) as classifier:
            classifier.learn(examples)
    return Journal(path).path


@pytest.mark.parametrize(("damaged", "encoded_again"), [(False, 6), (True, 70)])
def test_an_interrupted_learn_keeps_the_model_and_its_work(
    path, weights, monkeypatch, encoded, damaged, encoded_again
):
    before, examples = path.read_bytes(), pairs("blue", numbers=range(70))
    journal = interrupt_after_one_batch(path, monkeypatch, examples)
    assert path.read_bytes() == before
    if damaged:
        journal.write_bytes(journal.read_bytes()[100:])
    encoded.clear()
    with Classifier.editing(path) as classifier:
        classifier.learn(examples)
    assert sum(encoded) == encoded_again
    assert not journal.exists()
    unbroken = tiny(weights)
    unbroken.learn(pairs("red") + examples)
    assert answers(Classifier.load(path)) == pytest.approx(answers(unbroken), abs=1e-4)


def test_another_encoder_does_not_use_the_journal(path, weights, monkeypatch, encoded):
    interrupt_after_one_batch(path, monkeypatch, pairs("blue"))
    path.unlink()
    encoded.clear()
    with Classifier.editing(path, settings=tiny_settings(weights, data__size=40)) as classifier:
        classifier.learn(pairs("blue"))
    assert encoded == [6]


def test_forget_removes_what_interrupted_writers_left(path, monkeypatch):
    journal = interrupt_after_one_batch(path, monkeypatch, pairs("blue"))
    leftover = Path(shutil.copy(path, path.with_name(".model.1234.partial")))
    with Classifier.editing(path) as classifier:
        classifier.forget("red")
    assert not journal.exists()
    assert not leftover.exists()


def test_learn_works_without_a_cache_folder(path, monkeypatch, caplog):
    monkeypatch.setenv("EVERLEARN_CACHE", str(path))  # a file, so no folder can be made there
    with Classifier.editing(path) as classifier:
        assert classifier.learn(pairs("blue")).added == 6
    assert "An interruption would lose" in caplog.text


def test_two_writers_at_once_lose_nothing(path, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr("everlearn.classifier.model_file.warn", lambda _: waiting.set())

    def second_writer():
        with Classifier.editing(path) as classifier:
            classifier.learn(pairs("green"))

    thread = threading.Thread(target=second_writer)
    with Classifier.editing(path) as classifier:
        thread.start()
        assert waiting.wait(60)
        classifier.learn(pairs("blue"))
    thread.join()
    assert Classifier.load(path).classes == {"red": 6, "blue": 6, "green": 6}


def test_a_failed_save_leaves_the_old_model(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(EverlearnError, match="No space"), Classifier.editing(path) as classifier:
        classifier.learn(pairs("blue"))
    assert Classifier.load(path).classes == {"red": 6}


def test_other_weights_are_refused_and_moved_ones_are_found(path, weights, tmp_path):
    other, moved = write_weights(tmp_path / "other", seed=1), shutil.copy(weights, tmp_path / "w")
    with pytest.raises(InputError, match=r"needs the weights of test_resnet with SHA-256 \w{64}"):
        Classifier.load(path, settings={"model.encoder_weights": other}).predict(photo("red", 0))
    found = Classifier.load(path, settings={"model.encoder_weights": moved})
    assert answers(found) == answers(Classifier.load(path))


def test_settings_of_an_existing_model_may_be_repeated_but_not_changed(path, weights):
    Classifier.load(path, settings=tiny_settings(weights))
    changes = {"method.name": "ridge", "model.encoder": "resnet18", "classifier.fixed_size": True}
    for key, value in changes.items():
        with pytest.raises(InputError, match=f"created with {key}="):
            Classifier.load(path, settings={key: value})


@pytest.mark.parametrize(
    ("change", "version", "reason"),
    [
        ({}, 3, "format version 3"),
        ({"classes": []}, 2, "damaged"),
        ({"classes": ["red", "red"]}, 2, "damaged"),
        ({"views": {"summary": 10**6}}, 2, "damaged"),
        ({"settings": {"method.novel": 1}}, 2, "model needs a newer everlearn"),
        ({"settings": 3}, 2, "damaged"),
    ],
)
def test_a_newer_or_inconsistent_file_is_refused(path, change, version, reason):
    tensors, metadata = tensor_file.load(path, "model", 2)
    tensor_file.save(path, tensors, metadata | change, "model", version)
    with pytest.raises(InputError, match=reason):
        Classifier.load(path)


def recorded_answers(version, name):
    recorded = json.loads((FIXTURES / f"model-v{version}-answers.json").read_text())[name]
    return pytest.approx({(path, label): value for path, label, value in recorded}, abs=1e-3)


@pytest.mark.parametrize(
    ("version", "name"),
    [(1, "slda"), (1, "ridge"), (1, "er"), (2, "slda"), (2, "fixed"), (2, "er")],
)
def test_stored_files_still_answer_and_learn(version, name, weights, tmp_path):
    settings = {} if name == "er" else {"model.encoder_weights": weights}
    path = FIXTURES / f"model-v{version}-{name}.safetensors"
    if name == "fixed":  # packed, since its sums and its sample have their full size from the start
        packed, path = Path(f"{path}.xz"), tmp_path / "unpacked"
        path.write_bytes(lzma.decompress(packed.read_bytes()))
    classifier = Classifier.load(path, settings=settings)
    assert answers(classifier) == recorded_answers(version, name)
    classifier.learn(pairs("green", numbers=[0]))
    classifier.save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model").classes == {"red": 6, "blue": 6, "green": 1}


def test_stored_lessons_and_a_side_file_still_open(weights, tmp_path):
    shutil.copy(FIXTURES / "model-v2-slda.safetensors", tmp_path / "model")
    shutil.copytree(FIXTURES / "model-v2-slda-lessons", tmp_path / ".model.lessons")
    classifier = Classifier.shared(tmp_path / "model", settings={"model.encoder_weights": weights})
    assert answers(classifier) == recorded_answers(2, "slda with its side file")
    assert [(each.lesson, each.note, each.classes) for each in classifier.history()] == [
        (1, "first", {"red": 6}),
        (2, None, {"blue": 6}),
        (3, "beside", {"pink": 3}),
    ]
    sample, info = classifier.samples("pink")[0], classifier.info()
    assert (sample.path, classifier.thumbnail(sample.id)[:2]) == ("image 0", b"\xff\xd8")
    assert (info["precision"], info["tuned_before_changes"]) == (0.5, True)
    assert classifier.learn(pairs("green", numbers=[0])).lesson == 4
    classifier.undo(1)  # lesson 2 had one of its images too
    assert Classifier.load(tmp_path / "model").classes == {
        "red": 1,
        "blue": 6,
        "pink": 3,
        "green": 1,
    }


@pytest.mark.parametrize("method", ["slda", "ridge", "ncm"])
def test_a_shared_model_takes_a_frame_quickly_and_is_exact_after_a_flush(
    method, weights, tmp_path, monkeypatch
):
    if method == "ncm":  # each lesson is then a full write, which leaves no side file to fold in
        monkeypatch.setattr("everlearn.classifier.model_file._MOST_SIDE_FILES", 0)
    exact = tiny(weights, method, method__views=NARROW)
    exact.learn(pairs("red", "green", "blue", numbers=range(70)))
    exact.save(tmp_path / "model")
    shared, before = Classifier.shared(tmp_path / "model"), answers(exact)
    weights_before = shared.info()["views"]
    for classifier in (exact, shared):
        for colour in ("pink", "yellow"):
            classifier.learn(photo(colour, 99), "red")

    def distance(one, other):
        return max(abs(one[key] - other[key]) for key in one if key[1])

    assert shared.info()["views"] == weights_before != exact.info()["views"]
    assert distance(answers(shared), answers(exact)) < distance(before, answers(exact))
    shared.save(tmp_path / "copy")
    shared.flush()
    for each in (shared, Classifier.load(tmp_path / "copy")):
        assert answers(each) == pytest.approx(answers(exact), abs=1e-5)
