"""The real encoder on real images, in the set-ups where "unknown" and confidence are hardest."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from everlearn import Classifier
from everlearn.data.sources import open_source


def photos(data, name, split="train"):
    return sorted((data / "flowers" / split / name).glob("*.jpg"))


def opened(path, size):
    return Image.open(path).convert("RGB").resize(size)


def filmed(image, count, shake=0):
    """As a fixed camera sees it: the light and the sensor's noise change, and little else."""
    random, frames = np.random.default_rng(count), []
    for x, y in random.integers(0, shake + 1, (count, 2)):
        shaken = image.crop((x, y, image.width - shake + x, image.height - shake + y))
        lit = np.asarray(ImageEnhance.Brightness(shaken).enhance(random.uniform(0.85, 1.15)))
        frames.append((lit + random.normal(0, 2, lit.shape)).clip(0, 255).astype("uint8"))
    return frames


def taught(**classes):
    classifier = Classifier(fast=True)
    labels = [name for name, images in classes.items() for _ in images]
    classifier.learn([image for images in classes.values() for image in images], labels)
    return classifier


def unknown(classifier, images):
    return sum(each.label is None for each in classifier.predict(images))


def test_sixteen_good_parts_make_defects_unknown(real_data):
    bottle = real_data / "defects/bottle"
    good = sorted((bottle / "train/good").iterdir())
    classifier = taught(good=good[:16])
    assert unknown(classifier, sorted((bottle / "test/defect").iterdir())[::3]) > 21 * 0.75
    assert unknown(classifier, good[16:36]) <= 2


def test_a_fixed_camera_is_sure_of_a_door_unless_it_is_hidden(real_data):
    def scene(panel, box):
        image = opened(photos(real_data, "tulips")[12], (320, 240))
        image.paste(opened(panel, (box[2] - box[0], box[3] - box[1])), box)
        return image

    states = {
        name: scene(real_data / f"defects/{part}/train/good/003.jpg", (90, 65, 210, 185))
        for name, part in (("closed", "paper-1"), ("open", "tile"))
    }
    classifier = taught(**{name: filmed(state, 12) for name, state in states.items()})
    for name, state in states.items():
        for each in classifier.predict(filmed(state, 3)):
            assert each.label == name
            assert each.confidence > 0.9
    hidden = [scene(path, (75, 45, 225, 200)) for path in photos(real_data, "sunflowers")[:5]]
    assert unknown(classifier, hidden) == 5


def test_a_long_recording_changes_little(real_data):
    names = "daisy", "roses", "sunflowers"
    classifier = taught(**{name: photos(real_data, name)[:15] for name in names})
    daisies = classifier.embed(photos(real_data, "daisy")[15:])

    def state():
        labels = [each.label for each in classifier.predict_embeddings(daisies)]
        accused = sum(each.score > 0.5 for each in classifier.audit())
        return labels.count("daisy"), accused, classifier.evaluate().accuracy

    before = state()
    still = opened(photos(real_data, "daisy")[0], (164, 164))
    classifier.learn(filmed(still, 260, shake=3), ["daisy"] * 260)
    after = state()
    assert after[:2] == pytest.approx(before[:2], abs=1)
    assert after[2] == pytest.approx(before[2], abs=5)


def test_one_graphic_is_not_sure_of_every_other(real_data):
    classifier = taught(
        chart=[opened(real_data / "image-formats/basn2c08.png", (224, 224))],
        **{name: photos(real_data, name)[:8] for name in ("daisy", "roses")},
    )
    graphics = [Image.new("RGB", (224, 224), colour) for colour in ("red", "navy", "gold", "teal")]
    for image in graphics:
        ImageDraw.Draw(image).text((30, 80), "exit", fill="white", font_size=64)
    assert max(each.confidence for each in classifier.predict(graphics)) < 0.8


def test_six_photos_of_each_class_accept_new_ones(real_data):
    names = "dandelion", "tulips"
    classifier = taught(**{name: photos(real_data, name)[:6] for name in names})
    assert (
        unknown(classifier, [path for name in names for path in photos(real_data, name)[6:]]) <= 3
    )


@pytest.mark.parametrize("field", ["meter-digits", "fsdd-spectrograms"])
def test_the_default_model_keeps_its_accuracy_where_the_views_matter(real_data, field):
    """With five images a class it scores about 70%, and the summary view alone 25 to 40%."""
    source, classifier = open_source(real_data / "fields" / field), Classifier()

    def five_of_each(items):
        classes = ([item for item in items if item.label == name] for name in source.class_names)
        chosen = [item for own in classes for item in own[:: len(own) // 5][:5]]
        return [item.open() for item in chosen], [item.label for item in chosen]

    classifier.learn(*five_of_each(source.train))
    assert classifier.evaluate(*five_of_each(source.test)).accuracy > 55
