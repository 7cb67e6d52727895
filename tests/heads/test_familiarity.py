import numpy as np
import pytest
from made_up_embeddings import METHODS, VIEWS, around, teach, things

from everlearn.heads.familiarity import Familiarity, Strangeness


def unknown(scorer, embeddings):
    return (scorer(embeddings)[1] < 0.02).mean()


def varied(centres, count, seed, spread=0.8):
    """As real images do, some lie further from their class than others."""
    spreads = spread * np.random.default_rng(seed).lognormal(0, 0.1, (len(centres) * count, 1))
    return around(centres, count, spreads, seed)


def together(*lessons):
    return tuple(np.concatenate(each) for each in zip(*lessons, strict=True))


def test_familiarity_by_hand():
    halves = np.array([0.5, 0.5])
    strangeness = Strangeness(halves, np.zeros(2), halves, np.array([1, -0.5]), np.array(6))
    familiarity = Familiarity(strangeness, np.array([9, -1]), np.array([9, 2]), np.array([9, 9]))
    logits = np.array([[0.0, 2], [0, 2], [0, 50]])
    distances = np.exp([0, 1, 1])[:, None, None] * np.ones((3, 2, 2))
    # The strangeness is 0 − 1, 2 − 1 and 2 − 3: at the centre, one spread above, and at the centre.
    assert familiarity(logits, distances) == pytest.approx([0.5, 0.14018, 0.5], abs=1e-5)
    # The last two are now two spreads of 0.11 beyond their class's kin.
    limited = familiarity._replace(kin=np.array([9, 0.78]))
    assert limited(logits, distances) == pytest.approx([0.5, 0.02589, 0.02589], abs=1e-5)


@pytest.mark.parametrize("classes", [1, 2, 6])
@pytest.mark.parametrize("count", [4, 12, 60])
def test_few_new_images_are_unknown_and_most_strangers_are(classes, count):
    ours, strangers = [], []
    for seed in range(6):
        centres = things(classes, seed)
        scorer = teach(*varied(centres, count, seed + 10)).scorer
        ours.append(unknown(scorer, varied(centres, 100, seed + 20)[0]))
        strangers.append(unknown(scorer, things(100, seed + 30)))
    assert np.mean(ours) < 0.06
    assert np.mean(strangers) > 0.9


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@pytest.mark.parametrize("frames", [20, 300])
@pytest.mark.parametrize("views", [VIEWS, {"summary": 100}], ids=["views", "summary"])
def test_a_fixed_camera_is_sure_of_its_states_and_knows_no_other(method, frames, views):
    states = things(1) + 0.2 * things(2, seed=1)
    scorer = teach(*around(states, frames, 0.03, seed=2), method, views).scorer
    clean, labels = around(states, 10, 0.03, seed=3)
    assert scorer(clean)[0][np.arange(20), labels].min() > 0.9
    assert unknown(scorer, clean) == 0
    assert unknown(scorer, around(things(1) + 0.4 * things(10, seed=4), 1, 0.03, 5)[0]) == 1


@pytest.mark.parametrize("frames", [1, 20])
def test_bursts_of_unrelated_things_accept_new_photos_and_no_strangers(frames):
    photos = varied(things(3), 1, seed=1)[0]
    scorer = teach(*around(photos, frames, 0.05, seed=2)).scorer
    assert unknown(scorer, varied(things(3), 50, seed=3)[0]) < 0.05
    assert unknown(scorer, things(100, seed=4)) > 0.9


def test_a_long_recording_changes_little():
    photos, asked = varied(things(3), 30, seed=1), varied(things(3), 100, seed=2)[0]
    before = teach(*photos).scorer
    after = teach(*together(photos, around(photos[0][:1], 2000, 0.05, seed=3))).scorer
    assert np.abs(after(asked)[0] - before(asked)[0]).mean() < 0.01
    assert np.abs(after(asked)[1] - before(asked)[1]).mean() < 0.05


def test_one_image_is_sure_only_of_itself():
    centres = things(4)
    embeddings, labels = varied(centres, 12, seed=1)
    scorer = teach(embeddings[:37], labels[:37]).scorer
    assert scorer(varied(centres[3:], 50, seed=2)[0])[0][:, 3].max() < 0.75
    assert scorer(embeddings[36:37])[0][0, 3] > 0.95


def test_a_tight_class_and_a_loose_one_each_have_their_own_scale():
    tight, loose, rates = things(1), things(1, seed=1), []
    for seed in range(10, 20):
        lessons = varied(tight, 100, seed, spread=0.5), varied(loose, 15, seed + 10, spread=1.2)
        scorer = teach(together(*lessons)[0], np.repeat([0, 1], [100, 15])).scorer
        rates.append([unknown(scorer, varied(each, 200, 4, 1.2)[0]) for each in (loose, tight)])
    of_loose, of_tight = np.mean(rates, axis=0)
    assert of_loose < 0.05
    assert of_tight > 0.9


def test_one_stray_image_does_not_open_a_class_to_everything():
    embeddings = np.concatenate([varied(things(1), 15, 1, spread=0.3)[0], things(1, seed=2)])
    scorer = teach(embeddings, np.zeros(16, int)).scorer
    assert unknown(scorer, varied(things(1), 100, 3, spread=0.3)[0]) < 0.1
    assert unknown(scorer, varied(things(1), 100, 4, spread=0.6)[0]) > 0.9


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1], [0, 0, 1, 1], [0, 0, 0, 1]])
def test_copies_of_one_image_give_finite_answers(method, labels):
    image = things(1)
    scorer = teach(image.repeat(len(labels), 0), np.array(labels), method).scorer
    probabilities, familiarity = scorer(np.concatenate([image, things(1, seed=1)]))
    assert probabilities == pytest.approx(np.full_like(probabilities, 1 / (max(labels) + 1)))
    assert familiarity[0] > 0.02 > familiarity[1]
