import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from teaching import COLOURS, NARROW, pairs, photo, tiny, write_photos
from tiny_dinov2 import tiny_settings

from everlearn import Classifier, InputError
from everlearn.heads import choosing
from everlearn.heads.grouping import join_alike
from everlearn.store.embedding_cache import EmbeddingCache


@pytest.fixture
def model(weights, ideal_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path / "cache"))
    return tiny(weights, method__views=NARROW)


def kinds(suggestions):
    return [Path(each.path).parent.name for each in suggestions]


def test_herding_equals_its_definition():
    draws = np.random.default_rng(0)
    pile, labelled, doubt = (
        draws.normal(size=(40, 30)),
        draws.normal(size=(3, 30)),
        draws.random(40),
    )
    doubt += 0.01
    views = {"summary": 30}, {"summary": 1.0}
    kernel, have = np.exp(choosing.compare(pile, labelled, *views)[0] - 1), [40, 41, 42]
    for _ in range(8):
        have.append(max(range(40), key=lambda each: doubt @ kernel[:, [*have, each]].max(1)))
    assert choosing.choose(pile, labelled, doubt, *views, 8) == have[3:]


def test_groups_that_point_one_way_are_joined():
    directions = np.array([[1, 0.2], [1, 0.3], [1, -0.2], [1, -0.3], [-0.2, 1], [-0.3, 1]])
    labels = np.array([0, 0, 2, 2, 4, 4])
    assert join_alike(labels, directions, directions).tolist() == [0, 0, 0, 0, 4, 4]
    strangers = np.eye(3).repeat(2, axis=0)
    assert join_alike(labels, strangers + 9, strangers).tolist() == labels.tolist()


def test_the_first_round_has_one_of_each_kind_with_the_commonest_first(model, tmp_path):
    write_photos(tmp_path / "pile", *COLOURS, numbers=range(8))
    write_photos(tmp_path / "pile", "blue", numbers=range(30))
    found = model.suggest(tmp_path / "pile", count=5)
    assert (kinds(found)[0], sorted(kinds(found))) == ("blue", sorted(COLOURS))
    assert {(each.reason, each.guess) for each in found} == {("typical", None)}


def test_a_later_round_finds_the_new_class_and_no_taught_image(model, tmp_path):
    pile = write_photos(tmp_path / "pile", "red", "blue", numbers=range(30))
    write_photos(pile, "pink", numbers=range(3))
    model.learn(pairs("red", "blue", numbers=range(40, 50)))
    model.learn(sorted(pile.glob("red/*")), "red")
    found = model.suggest(pile, count=100)
    assert (kinds(found)[0], found[0].reason) == ("pink", "unfamiliar")
    assert (len(found), "red" in kinds(found)) == (33, False)


def test_a_pile_is_read_and_encoded_once(model, tmp_path, encoded, monkeypatch):
    pile = write_photos(tmp_path / "pile", "red", "blue")
    (pile / "red/bad.jpg").write_text("not an image")
    first = model.suggest(pile, count=3)
    photo("pink", 0).save(pile / "red/shot0.png")
    assert model.suggest(pile, count=3) != first
    assert encoded == [12, 1]
    monkeypatch.setattr("everlearn.data.items.Item.digest", None)
    assert len(model.suggest(pile / "blue", count=3)) == 3


def test_it_works_without_a_cache(model, tmp_path, monkeypatch):
    pile = write_photos(tmp_path / "pile", "red", "blue")
    monkeypatch.setenv("EVERLEARN_CACHE", str(pile / "red/shot0.png"))
    assert sorted(kinds(model.suggest(pile, count=2))) == ["blue", "red"]


def test_forget_erases_an_image_from_the_cache_of_piles(model, tmp_path):
    pile = write_photos(tmp_path / "pile", "red", "blue")
    model.suggest(pile)
    model.learn(pile)
    model.forget("red")
    assert len(EmbeddingCache.of_piles().digests_of_files()) == 6


def test_the_command_needs_no_model_and_writes_none(everlearn, weights):
    write_photos(Path("pile"), "red", "blue", "green")
    small = [f"--set={key}={value}" for key, value in tiny_settings(weights).items()]
    found = json.loads(everlearn("suggest", "new", "pile", "--count=3", "--json", *small)[1])
    assert len({Path(each["path"]).parent for each in found}) == 3
    assert everlearn("suggest", "new", "pile", "--count=3", "--out=next", *small)[0] == 0
    assert (len(list(Path("next").iterdir())), Path("new").exists()) == (3, False)
    assert everlearn("suggest", "new", "pile", "--count=0", *small)[0] == 2


def test_a_pile_without_a_readable_image_is_an_error(model, tmp_path):
    (tmp_path / "bad.jpg").write_text("not an image")
    with pytest.raises(InputError, match="None of the images"):
        model.suggest(tmp_path / "bad.jpg")


def test_copies_of_a_photo_are_one_suggestion_and_one_group(real_data):
    folders = sorted((real_data / "flowers/train").iterdir())
    photos = [Image.open(min(folder.iterdir())).convert("RGB") for folder in folders[:4]]
    pile = [
        each.crop((n, n, each.width - 9 + n, each.height - 9 + n))
        for each in photos
        for n in range(0, 10, 2)
    ]
    model = Classifier(fast=True)
    assert sorted(int(each.path.split()[1]) // 5 for each in model.suggest(pile)) == [0, 1, 2, 3]
    model.learn(sorted(folders[4].iterdir())[:5], "tulips")
    embeddings = model.embed(pile)
    assert len(model.group(embeddings[:5])) == 1
    assert all(len(group) % 5 == 0 for group in model.group(embeddings))
