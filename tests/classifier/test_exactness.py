"""Order, forget and merge are exact to rounding, in confidence and familiarity too."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from teaching import COLOURS, answers, pairs, photo, tiny, write_photos
from tiny_dinov2 import write_weights

from everlearn import InputError
from everlearn.classifier.spec import ModelSpec
from everlearn.heads.sums import Sums

METHODS = ["slda", "ridge"]
shots = st.tuples(st.sampled_from(list(COLOURS)), st.integers(0, 7))
albums = st.lists(shots, min_size=1, max_size=20, unique=True)
few = settings(max_examples=10)


@pytest.fixture(scope="module", params=METHODS)
def taught(request, weights):
    blank = tiny(weights, request.param, method__views="summary,peaks,edges")

    def teach(*sittings):
        classifier = copy.copy(blank)
        for album in filter(None, sittings):
            classifier.learn([(photo(*shot), shot[0]) for shot in album])
        return classifier

    return teach


def assert_same(first, second):
    assert first.classes == second.classes
    assert first.info()["views"] == pytest.approx(second.info()["views"], abs=1e-4)
    assert answers(first) == pytest.approx(answers(second), abs=1e-4)


@few
@given(albums, st.data())
def test_order_and_sittings_do_not_matter(taught, album, data):
    shuffled = data.draw(st.permutations(album))
    cut = data.draw(st.integers(0, len(album)))
    assert_same(taught(album), taught(shuffled[:cut], shuffled[cut:]))


@few
@given(albums, albums)
def test_forgetting_images_gives_the_model_that_never_saw_them(taught, kept, more):
    unwanted = [shot for shot in [*more, ("red", 50)] if shot not in kept]
    classifier = taught(unwanted, kept)
    assert classifier.forget(images=[photo(*shot) for shot in unwanted]) == len(unwanted)
    assert_same(classifier, taught(kept))


@few
@given(albums, albums)
def test_merging_gives_the_model_that_saw_both(taught, first, second):
    other = taught(second)
    before = answers(other)
    assert_same(taught(first).merge(other), taught(first + second))
    assert answers(other) == before


@pytest.mark.parametrize("method", METHODS)
def test_a_forgotten_class_leaves_no_trace_in_the_file(weights, tmp_path, method):
    wiser, never = (tiny(weights, method, classifier__thumbnails=True) for _ in range(2))
    wiser.learn(write_photos(tmp_path / "secret", "pink"), note="private")
    thumbnail = wiser.thumbnail(wiser.samples()[0].id)
    for classifier in (wiser, never):
        classifier.learn(pairs("red", "blue"))
    wiser.save(tmp_path / "wiser")
    traces = [b"pink", b"secret", b"private", thumbnail]
    assert all(trace in (tmp_path / "wiser").read_bytes() for trace in traces)
    assert wiser.forget("pink") == 6
    wiser.save(tmp_path / "wiser")
    assert not any(trace in (tmp_path / "wiser").read_bytes() for trace in traces)
    assert answers(wiser) == answers(never)


def test_forgetting_everything_leaves_a_model_that_can_learn(weights, tmp_path):
    classifier = tiny(weights)
    classifier.learn(pairs("red"))
    classifier.forget("red")
    classifier.save(tmp_path / "empty")
    classifier = classifier.load(tmp_path / "empty")
    classifier.learn(pairs("blue"))
    assert classifier.classes == {"blue": 6}


@pytest.mark.parametrize("method", METHODS)
def test_fixed_size_models_merge_exactly_but_cannot_forget(weights, tmp_path, method):
    first, second, both = (tiny(weights, method, classifier__fixed_size=True) for _ in range(3))
    early, late = pairs("red", "blue"), pairs("green", "red", numbers=range(6, 40))
    first.learn(early)
    second.learn(late)
    both.learn(early + late)
    assert first.merge(second).classes == {"red": 40, "blue": 6, "green": 34}
    assert_same(first, both)

    both.learn(pairs("blue", numbers=range(100, 600)))
    both.save(tmp_path / "before")
    both.learn(pairs("blue", numbers=range(600, 700)))
    both.save(tmp_path / "after")
    sizes = [(tmp_path / name).stat().st_size for name in ("before", "after")]
    assert sizes[0] == sizes[1]
    with pytest.raises(InputError, match="fixed-size model cannot forget"):
        both.forget("red")


@pytest.mark.parametrize("change", ["learn", "forget", "merge"])
def test_an_interrupted_change_leaves_the_model_as_it_was(weights, tmp_path, monkeypatch, change):
    classifier, other = tiny(weights), tiny(weights)
    classifier.learn(pairs("red", "blue"))
    other.learn(pairs("green"))
    classifier.save(tmp_path / "before")
    add = Sums.plus

    def interrupted(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Sums, "plus", interrupted)
        argument = {"learn": pairs("green"), "forget": "red", "merge": other}[change]
        with pytest.raises(KeyboardInterrupt):
            getattr(classifier, change)(argument)
    classifier.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_a_setting_with_no_effect_is_not_saved_and_does_not_stop_a_merge(weights):
    merged = tiny(weights).merge(tiny(weights, data__flip=True))
    assert not {"data.flip", "model.width"} & set(merged.info()["settings"])


def test_an_encoder_is_the_same_with_timms_prefix():
    short, long = (ModelSpec.resolve({"model.encoder": f"{at}resnet18"}) for at in ("", "timm/"))
    assert short.differences(long) == []


def test_only_like_models_merge(weights, resnet_weights, tmp_path):
    classifier = tiny(weights)
    unlike = {
        r"method\.name=slda, not ridge": tiny(weights, "ridge"),
        r"data\.size=56, not 42": tiny(weights, data__size=42),
        r"model\.encoder=facebook/dinov2-small, not test_resnet": tiny(
            resnet_weights, model__encoder="test_resnet"
        ),
        r"white_level=None, not 4095\.0 as model 2 has": tiny(weights, data__white_level=4095),
        "different encoder weights": tiny(write_weights(tmp_path / "other", seed=1)),
    }
    for reason, other in unlike.items():
        with pytest.raises(InputError, match=reason):
            classifier.merge(other)
