import io
import itertools
import shutil
import unicodedata

import numpy as np
import pytest
import torch
from teaching import answers, pairs, photo, tiny, write_photos
from torchvision.datasets import ImageFolder

from everlearn import Classifier, EverlearnError, InputError


def labels(classifier, *colours):
    found = classifier.predict([photo(colour, 99) for colour in colours], unknown_threshold=0)
    return [each.label for each in found]


def test_a_returning_class_is_the_same_class_and_old_photos_are_not_needed(weights, tmp_path):
    classifier = tiny(weights)
    classifier.learn(write_photos(tmp_path / "january", "red", "green"))
    classifier.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "january")
    classifier = Classifier.load(tmp_path / "model")
    learned = classifier.learn(write_photos(tmp_path / "may", "red", "blue", numbers=range(4, 8)))
    assert (learned.added, learned.repeated, learned.new_classes) == (6, 2, ["blue"])
    assert list(classifier.classes.items()) == [("green", 6), ("red", 8), ("blue", 4)]
    assert labels(classifier, "blue", "green", "red") == ["blue", "green", "red"]


@pytest.mark.parametrize("method", ["slda", "ridge"])
def test_one_image_of_any_size_is_enough(weights, method):
    classifier = tiny(weights, method)
    classifier.learn(photo("red", 0, size=(1, 1)), "red")
    (only,) = classifier.predict(photo("red", 1))
    assert (only.top[0].label, only.confidence) == ("red", 1)
    classifier.learn(photo("blue", 0, size=(300, 7)), "blue")
    assert labels(classifier, "blue", "red") == ["blue", "red"]
    assert 0.5 < classifier.predict(photo("red", 1))[0].confidence < 0.9


def test_arrays_tensors_and_data_sets_teach_the_same(weights):
    arrays = np.stack([np.asarray(image) for image, _ in pairs("red", "blue")])
    numbers = [7] * 6 + [3] * 6
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2)
    classifier = tiny(weights)
    assert classifier.learn(arrays, numbers).added == 12
    again = classifier.learn(torch.utils.data.TensorDataset(tensors, torch.tensor(numbers)))
    assert (again.added, again.repeated) == (0, 12)
    assert [each.label for each in classifier.predict(tensors[5:7])] == ["7", "3"]
    assert classifier.forget(7) == 6
    assert classifier.forget(torch.tensor(3)) == 6


def test_a_repeated_image_is_encoded_once_and_two_labels_are_reported(weights, encoded, caplog):
    classifier, image = tiny(weights), photo("red", 0)
    assert classifier.learn([image, image], ["red", "red"]).repeated == 1
    assert classifier.learn(image, "red").added == 0
    assert encoded == [1]
    conflict = "image 0 is the same image under several labels: red, rose."
    assert classifier.learn([image, image], ["rose", "red"]).conflicts == [conflict]
    assert conflict in caplog.text
    assert classifier.forget(images=image) == 2


def test_a_damaged_image_is_named_and_strict_learns_nothing(weights, tmp_path):
    root = write_photos(tmp_path, "red", "blue")
    (root / "ruined").mkdir()
    (root / "ruined/cut.png").write_bytes((root / "red/shot0.png").read_bytes()[:200])
    classifier = tiny(weights)
    with pytest.raises(InputError, match=r"cut\.png"):
        classifier.learn(root, strict=True)
    assert classifier.classes == {}
    (reason,) = classifier.learn(root).skipped
    assert "cut.png" in reason
    assert classifier.classes == {"blue": 6, "red": 6}
    assert len(classifier.predict(root)) == classifier.evaluate(root).images == 12
    for call in (classifier.learn, classifier.predict, classifier.evaluate):
        with pytest.raises(InputError, match="None of the images"):
            call(root / "ruined")


def test_every_copy_of_a_damaged_image_is_named(weights, tmp_path):
    root = write_photos(tmp_path, "red", "blue")
    empty = [root / name for name in ("blue/a.jpg", "red/b.jpg", "red/c.jpg")]
    for path in empty:
        path.touch()
    learned = tiny(weights).learn(root)
    assert sorted(learned.skipped) == [f"{path}: the file is empty" for path in empty]


def test_a_photo_is_the_same_in_a_folder_a_data_set_and_an_open_file(weights, tmp_path):
    root = write_photos(tmp_path, "red", "blue")
    (root / "blue/bad.jpg").write_text("not an image")
    classifier, dataset = tiny(weights), ImageFolder(root)
    classifier.learn(root)
    again = classifier.learn(torch.utils.data.Subset(dataset, [0, 1, 12]))
    assert (again.added, again.repeated, len(again.skipped)) == (0, 2, 1)
    assert classifier.predict(dataset) == classifier.predict(root)
    upload = io.BytesIO((root / "red/shot0.png").read_bytes())
    assert classifier.forget(images=upload) == 1


def test_an_endless_generator_is_answered_as_it_goes(weights):
    classifier, asked = tiny(weights), []
    classifier.learn(pairs("red", "blue"))

    def frames():
        for number in itertools.count():
            asked.append(number)
            yield b"damaged" if number == 1 else photo("blue", number)

    found = list(itertools.islice(classifier.iter_predict(frames(), unknown_threshold=0), 2))
    assert [(each.path, each.label) for each in found] == [("image 0", "blue"), ("image 2", "blue")]
    assert asked == [0, 1, 2]


def test_predict_reads_any_data_set_that_learn_reads(weights, tmp_path):
    root = write_photos(tmp_path, "red", "blue")
    (root / "blue/bad.jpg").write_text("not an image")
    records = [{"image": image, "label": name} for image, name in pairs("blue", "red")]
    classifier = tiny(weights)
    classifier.learn(records)
    for dataset in (records, ImageFolder(root, transform=np.asarray)):
        found = classifier.predict(dataset, unknown_threshold=0)
        assert [each.label for each in found] == ["blue"] * 6 + ["red"] * 6


@pytest.mark.parametrize("twin", ["Tea cup", "tea_cup", "tea-cup", "tea cup.", "\uff54ea cup"])
def test_names_that_look_alike_are_reported_however_they_arrive(weights, caplog, twin):
    first, second = tiny(weights), tiny(weights)
    first.learn(pairs("red") + pairs("blue"))
    first.rename("red", "tea cup")
    second.learn(photo("pink", 0), twin)
    assert not caplog.text
    first.merge(second).forget(twin)
    first.learn(photo("pink", 0), twin)
    first.forget(twin)
    first.rename("blue", twin)
    assert caplog.text.count("their names look alike") == 3


def test_mistaken_calls_say_what_to_write(weights):
    classifier = tiny(weights)
    mistakes = {
        r"Classifier\.load": lambda: Classifier("shop.everlearn"),
        "takes classifiers": lambda: classifier.merge("shop.everlearn"),
        r"loader\.dataset": lambda: classifier.learn(torch.utils.data.DataLoader(pairs("red"))),
    }
    for reason, call in mistakes.items():
        with pytest.raises(InputError, match=reason):
            call()


def test_unknown_images_and_the_threshold(weights):
    classifier = tiny(weights)
    classifier.learn(pairs("red", "pink", numbers=range(20)))
    images = [photo("red", 99), photo("green", 99)]
    usual, strange = (each.familiarity for each in classifier.predict(images))
    assert strange < usual
    for threshold, known in [(usual, [True, False]), (0, [True, True]), (1, [False, False])]:
        found = classifier.predict(images, unknown_threshold=threshold)
        assert [each.label is not None for each in found] == known
        assert all(len(each.top) == 2 for each in found)
    for threshold in (-0.1, 2, float("nan")):
        with pytest.raises(InputError, match="from 0 to 1"):
            classifier.predict(images, unknown_threshold=threshold)


def test_evaluate_uses_the_test_split_and_warns_of_what_misleads(weights, tmp_path, caplog):
    write_photos(tmp_path / "train", "red", "blue")
    write_photos(tmp_path / "test", "red", "blue", "green", numbers=[5, 6])
    classifier = tiny(weights)
    assert classifier.learn(tmp_path).added == 12
    result = classifier.evaluate(tmp_path)
    assert (result.images, result.accuracy) == (6, pytest.approx(200 / 3))
    assert "taught 2 of these" in caplog.text
    assert "count as wrong: green" in caplog.text


def test_rename_keeps_the_answers_and_matches_either_unicode_form(weights):
    classifier = tiny(weights)
    classifier.learn(pairs("red", "blue"))
    classifier.rename("red", unicodedata.normalize("NFD", "rosé"))
    assert labels(classifier, "red") == ["rosé"]
    assert classifier.learn(photo("red", 0), "rosé").repeated == 1
    for old, new, reason in [("rose", "x", "Did you mean"), ("rosé", "blue", "already")]:
        with pytest.raises(InputError, match=reason):
            classifier.rename(old, new)
    assert classifier.forget(unicodedata.normalize("NFD", "rosé")) == 6


def test_a_mistake_in_forget_removes_nothing(weights):
    classifier = tiny(weights)
    classifier.learn(pairs("red", "blue"))
    for arguments in [{}, {"classes": ["red", "bleu"]}, {"images": photo("green", 0)}]:
        with pytest.raises(InputError):
            classifier.forget(**arguments)
    assert classifier.classes == {"red": 6, "blue": 6}


def test_a_new_model_says_that_it_has_no_classes(weights, tmp_path):
    classifier = tiny(weights)
    for call in (classifier.predict, classifier.evaluate, classifier.export):
        with pytest.raises(InputError, match="no classes yet"):
            call(tmp_path)


@pytest.mark.parametrize(
    ("method", "settings", "reason"),
    [
        ("instaparam", {}, "must be told the task"),
        ("joint", {}, "all images at once"),
        ("slda", {"model.width": 8}, r"model\.width"),
        ("slda", {"classifier.epochs": 3}, "one pass"),
        ("slda", {"fixed_size": True}, r"classifier\.fixed_size"),
        ("slda", {"data.size": 28, "method.input_size": 56}, "Set one"),
        ("slda", {"method.name": "ridge"}, "given twice"),
        ("mufan", {"model.encoder": "test_vit"}, "convolutional"),
    ],
)
def test_settings_that_cannot_work_are_refused(method, settings, reason):
    with pytest.raises(InputError, match=reason):
        Classifier(method, settings=settings)


# A crop's black border would be the strongest feature of these flat photos.
SMALL = {"model.width": 8, "data.size": 16, "method.replay_size": 10, "method.augment": False}


@pytest.mark.parametrize("method", ["mufan", "er-ring"])
def test_a_trained_method_learns_in_sittings_and_refuses_what_is_inexact(method, tmp_path):
    classifier = Classifier(method, settings=SMALL | {"classifier.epochs": 12})
    classifier.learn(pairs("red", "green", numbers=range(10)))
    classifier.save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    assert answers(loaded) == answers(classifier)
    assert loaded.learn(pairs("red", "green", "blue", numbers=range(5, 15))).repeated == 10
    assert loaded.classes == {"red": 15, "green": 15, "blue": 10}
    assert labels(loaded, "red", "green", "blue") == ["red", "green", "blue"]
    with pytest.raises(InputError, match="cannot forget exactly"):
        loaded.forget("red")
    with pytest.raises(InputError, match="cannot be merged exactly"):
        loaded.merge(classifier)


def test_a_trained_model_mirrors_images_only_if_asked_to():
    assert Classifier("er", settings=SMALL).info()["settings"]["data.flip"] is False


def test_divergence_stops_and_leaves_the_model_as_it_was():
    classifier = Classifier("er", settings=SMALL | {"method.lr": 1e20})
    with pytest.raises(EverlearnError, match=r"diverged at step .* method\.lr"):
        classifier.learn(pairs("red", "blue"))
    assert classifier.classes == {}


def test_the_default_encoder_on_real_photos(real_data):
    classifier = Classifier(settings={"data.size": 98})
    for folder in sorted((real_data / "flowers/train").iterdir()):
        classifier.learn(sorted(folder.iterdir())[:5], folder.name)
    tests = [sorted(folder.iterdir())[:3] for folder in (real_data / "flowers/test").iterdir()]
    paths = [path for some in tests for path in some]
    assert classifier.evaluate(paths, [path.parent.name for path in paths]).accuracy > 60
    assert classifier.predict(real_data / "image-formats/zPug_3.heic")[0].label is None
    assert sum(each.label is None for each in classifier.predict(paths)) <= 2
