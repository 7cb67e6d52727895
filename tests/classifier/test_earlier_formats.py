"""Every kind of model that a release wrote opens whole, and goes on learning."""

import json
import lzma
import shutil
from pathlib import Path

import pytest
from teaching import answers, pairs, photo, tiny_settings

from everlearn import Classifier, InputError
from everlearn.classifier.errors import Damaged, NothingToUndo
from everlearn.core import tensor_file

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def stored(resnet_weights, tmp_path):
    def open_stored(name):
        path, settings = tmp_path / name, {"model.encoder_weights": resnet_weights}
        (source,) = FIXTURES.glob(f"model-{name}.*")
        content = source.read_bytes()
        path.write_bytes(lzma.decompress(content) if source.suffix == ".xz" else content)
        if (side_files := FIXTURES / f"model-{name}-lessons").is_dir():
            shutil.copytree(side_files, tmp_path / f".{name}.lessons")
        return Classifier.shared(path, settings={} if name.endswith("-er") else settings), path

    return open_stored


def recorded_answers(version, name):
    recorded = json.loads((FIXTURES / f"model-v{version}-answers.json").read_text())[name]
    return {(path, label): value for path, label, value in recorded}


@pytest.mark.parametrize("version", [1, 2])
def test_a_trained_model_answers_as_it_did(stored, version):
    classifier, _ = stored(f"v{version}-er")
    assert answers(classifier) == pytest.approx(recorded_answers(version, "er"), abs=1e-3)


@pytest.mark.parametrize("name", ["v1-slda", "v1-ridge"])
def test_a_closed_form_model_equals_one_that_is_taught_its_images_today(stored, name):
    classifier, _ = stored(name)
    fresh = Classifier(settings=classifier.info()["settings"])
    fresh.learn(pairs("red", "blue"))
    assert answers(classifier) == pytest.approx(answers(fresh), abs=5e-3)


def test_a_fixed_size_model_keeps_its_sums_and_its_sample(stored):
    classifier, path = stored("v2-fixed")
    tensors = tensor_file.load(path, "model", 2)[0]
    with classifier._session.reading() as (db, model):
        fixed = model.fixed_sums(db)
    for name, array in fixed.sums.arrays().items():
        assert (array == tensors[f"heads.{name}"].numpy()).all()
    assert (fixed.embeddings == tensors["sample.embeddings"][:12].numpy()).all()
    found = classifier.predict([photo("red", 99), photo("blue", 99)])
    assert [each.label for each in found] == ["red", "blue"]


@pytest.mark.parametrize("name", ["v1-slda", "v1-ridge", "v1-er", "v2-fixed", "v2-er"])
def test_a_file_stays_as_it_is_until_it_learns(stored, name):
    classifier, path = stored(name)
    path.chmod(0o600)
    with pytest.raises(InputError):
        classifier.rename("misspelt", "name")
    assert not path.read_bytes().startswith(b"SQLite")
    classifier.learn(pairs("green", numbers=[0]))
    assert (path.read_bytes()[:6], path.stat().st_mode & 0o777) == (b"SQLite", 0o600)
    assert Classifier.load(path).classes == {"red": 6, "blue": 6, "green": 1}


def test_lessons_a_side_file_names_and_thumbnails_are_all_there(stored, tmp_path):
    classifier, path = stored("v2-slda")
    assert [(each.lesson, each.note, each.classes) for each in classifier.history()] == [
        (1, "first", {"red": 6}),
        (2, None, {"blue": 6}),
        (3, "beside", {"pink": 3}),
    ]
    sample = classifier.samples("pink")[0]
    assert (sample.path, classifier.thumbnail(sample.id)[:2]) == ("image 0", b"\xff\xd8")
    assert classifier.info()["precision"] == 0.5
    assert classifier.undo().lesson == 3
    classifier.redo()
    assert classifier.learn(pairs("green", numbers=[0])).lesson == 4
    classifier.undo(1)  # lesson 2 had one of its images too
    assert Classifier.load(path).classes == {"red": 1, "blue": 6, "pink": 3, "green": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_format_3_opens_with_its_history(stored):
    classifier, _ = stored("v3-slda")
    assert [(each.kind, each.undone) for each in classifier.changes()] == [
        *(("learn", False), ("learn", False), ("rename", False), ("remove", False)),
        ("relabel", True),
    ]
    assert (classifier.classes, classifier.history()[0].note) == ({"rose": 6, "blue": 6}, "first")
    assert classifier.predict(photo("red", 99))[0].label == "rose"
    classifier.redo()
    classifier.restore(classifier.removed()[0].change)
    assert classifier.classes == {"rose": 5, "blue": 7, "pink": 3}


def test_a_name_with_a_no_break_space_can_still_be_given(tmp_path):
    tensors, metadata = tensor_file.load(FIXTURES / "model-v2-slda.safetensors", "model", 2)
    metadata["classes"][0] = "dark\xa0red"
    tensor_file.save(tmp_path / "model", tensors, metadata, "model", 2)
    assert len(Classifier.load(tmp_path / "model").samples("dark\xa0red")) == 6


def test_a_file_of_format_1_gains_lessons_and_takes_in_a_new_model(stored, resnet_weights):
    old, _ = stored("v1-slda")
    with pytest.raises(NothingToUndo):
        old.undo()
    old.learn(pairs("red", "pink"))
    old.undo()
    assert old.classes == {"red": 6, "blue": 6}
    new = Classifier(settings=tiny_settings(resnet_weights))
    single = Classifier(settings=tiny_settings(resnet_weights, method__views="summary"))
    new.learn(pairs("green"))
    single.learn(pairs("red", "blue", "green"))
    with pytest.raises(InputError, match="lacks these views"):
        new.merge(old)
    assert answers(old.merge(new)) == pytest.approx(answers(single), abs=5e-3)


@pytest.mark.parametrize(
    "change",
    [{"classes": []}, {"classes": ["red", "red"]}, {"views": {"summary": 9}}, {"settings": 3}],
)
def test_an_inconsistent_file_is_refused(tmp_path, change):
    tensors, metadata = tensor_file.load(FIXTURES / "model-v2-slda.safetensors", "model", 2)
    tensor_file.save(tmp_path / "model", tensors, metadata | change, "model", 2)
    with pytest.raises(Damaged):
        Classifier.load(tmp_path / "model")
