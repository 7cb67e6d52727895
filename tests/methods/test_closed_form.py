import numpy as np
import pytest
import torch
from made_up_embeddings import VIEWS, around, teach, things
from teaching import write_weights
from torch.nn import functional as F

import everlearn
from everlearn import Batch, InputError, Layout, build_learner
from everlearn.learner.solved_head import FusedHeads, SolvedHead
from everlearn.methods.ncm import Ncm
from everlearn.methods.ridge import Ridge
from everlearn.methods.slda import Slda
from everlearn.testing.easy_stream import easy_images


def head_of(kind, points, labels, **settings):
    head = SolvedHead(kind.Config(**settings), points.shape[1], seed=0)
    head.grow(int(labels.max()) + 1)
    for rows in torch.arange(len(labels)).split(7):
        head.add(points[rows], labels[rows])
    return head


@pytest.mark.parametrize(("correct_rare", "gain"), [(False, 0), (True, 1 / 2 - 1 / 4)])
def test_slda_by_hand(correct_rare, gain):
    # Means 1 and 5, and a variance of (2 + 0.5 × 13) / 2, of which 2 is observed.
    points, labels = torch.tensor([[0.0], [2.0], [5.0]]), torch.tensor([0, 0, 1])
    scores = head_of(Slda, points, labels, correct_rare=correct_rare)(torch.tensor([[4.0]]))[0]
    variance = (2 + 4.25) / 2
    assert float(scores[1] - scores[0]) == pytest.approx(((9 - 1) / 2 + 2 * gain) / variance)


def test_slda_with_no_shrinkage_is_scikit_learns_lda():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    dice, labels = torch.Generator().manual_seed(0), torch.arange(90) % 3
    points = (
        torch.randn(90, 4, generator=dice) @ torch.randn(4, 4, generator=dice) + labels[:, None]
    )
    ours = head_of(Slda, points, labels, shrinkage=1e-6, correct_rare=False)(points)
    lda = LinearDiscriminantAnalysis(solver="lsqr").fit(points.double(), labels)
    theirs = torch.from_numpy(lda.decision_function(points.double())) * 87 / 90  # it divides by n
    torch.testing.assert_close(ours, theirs - theirs.mean(1, keepdim=True), atol=1e-2, rtol=1e-3)


def test_ridge_is_joint_least_squares():
    points = torch.randn(30, 4, generator=torch.Generator().manual_seed(0)).double()
    labels = torch.arange(30) % 3
    head = head_of(Ridge, points, labels, features=6, penalty=0.5)
    features = head.features(points)
    penalty = (0.5 * 30 * features.square().mean()).sqrt() * torch.eye(10)
    targets = torch.cat([F.one_hot(labels).double(), torch.zeros(10, 3)])
    joint = features @ torch.linalg.lstsq(torch.cat([features, penalty]), targets).solution
    torch.testing.assert_close(head(points), joint - joint.mean(1, keepdim=True))


def test_the_correction_finds_a_rare_class():
    dice = torch.Generator().manual_seed(0)
    centres = 0.2 * torch.randn(2, 200, generator=dice)
    labels = (torch.arange(1003) >= 1000).long()
    points = centres[labels] + torch.randn(1003, 200, generator=dice)
    rare = centres[1] + torch.randn(500, 200, generator=dice)
    plain, corrected = (
        head_of(Slda, points, labels, correct_rare=on)(rare) for on in (False, True)
    )
    assert plain.argmax(1).float().mean() < 0.2
    assert corrected.argmax(1).float().mean() > 0.6


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    weights = write_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")
    return {"encoder": "test_resnet", "encoder_weights": str(weights)}


def test_evaluation_encodes_a_batch_once_until_the_weights_change(model):
    learner = build_learner("slda", method={"input_size": 32}, model=model)
    learner.grow(Layout((3,)))
    labels = torch.arange(10) % 2
    images, calls = easy_images(labels, 16), []
    assert not learner(images[:1]).isnan().any()
    learner.observe(Batch(images, labels))
    learner.observe(Batch(images, labels, epoch=1))
    assert learner.head.counts.tolist() == [5, 5, 0]
    learner.embedder.register_forward_hook(lambda *_: calls.append(1))
    first = learner(images)
    assert first.argmax(1).equal(labels)
    assert learner(images).equal(first)
    assert len(calls) == 1
    learner.load_state_dict(learner.state_dict())
    assert learner(images).equal(first)
    assert len(calls) == 2


def test_a_run_does_not_depend_on_its_tasks(model, tmp_path):
    settings = {f"model.{key}": value for key, value in model.items()}
    settings |= {"method.input_size": 32, "data.train_per_class": 10, "data.test_per_class": 10}
    common = {"method": "slda", "data": "digits", "scenario": "class-incremental"}
    one, five = (
        everlearn.run(**common, tasks=tasks, out=tmp_path / str(tasks), settings=settings)
        for tasks in (1, 5)
    )
    assert one["metrics"]["acc"] == pytest.approx(five["metrics"]["acc"])
    assert five["metrics"]["acc"] > 60


@pytest.mark.parametrize("setting", [{"encoder": "none"}, {"train_encoder": True}, {"ccm": False}])
def test_model_settings_that_would_do_nothing_are_refused(setting):
    with pytest.raises(InputError, match=f"model.{next(iter(setting))}"):
        build_learner("ridge", model=setting)


def test_a_run_with_views_learns_and_does_not_depend_on_its_tasks(model, tmp_path):
    settings = {f"model.{key}": value for key, value in model.items()}
    settings |= {"method.input_size": 32, "data.train_per_class": 10, "data.test_per_class": 10}
    common = {"method": "slda", "data": "digits", "scenario": "class-incremental"}
    plain, one, two = (
        everlearn.run(
            **common,
            tasks=tasks,
            out=tmp_path / f"{tasks}{views}",
            settings=settings | {"method.views": views},
        )["metrics"]["acc"]
        for tasks, views in [(1, "summary"), (1, "summary,edges"), (2, "summary,edges")]
    )
    assert one == pytest.approx(two)
    assert one > plain


def test_ncm_scores_the_same_in_any_order_of_the_images():
    points = torch.randn(12, 2, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(12) % 2
    forwards, backwards = head_of(Ncm, points, labels), head_of(Ncm, points.flip(0), labels.flip(0))
    torch.testing.assert_close(forwards(points), backwards(points))


def test_ncm_takes_the_cosine_with_the_mean_of_raw_features(model):
    points, labels = torch.tensor([[10.0, 0], [0, 1], [0, 3]]), torch.tensor([0, 0, 1])
    scores = head_of(Ncm, points, labels)(torch.tensor([[1.0, 0]]))[0]
    assert float(scores[0] - scores[1]) == pytest.approx(10 / 101**0.5)
    learner = build_learner("ncm", method={"input_size": 32}, model=model)
    lengths = learner.inspect(easy_images(labels, 16))["embedding"].norm(dim=1)
    assert not torch.allclose(lengths, torch.ones(3))


@pytest.mark.parametrize("kind", [Slda, Ncm])
def test_a_run_with_views_answers_as_a_classifier_does(kind):
    embeddings, labels = around(things(3), 20, 3, seed=1)
    head = FusedHeads(kind.Config(), VIEWS, seed=0)
    head.grow(4)
    head.add(torch.from_numpy(embeddings), torch.from_numpy(labels) + 1)
    asked = around(things(3), 5, 3, seed=2)[0]
    expected = teach(embeddings, labels, kind.Config()).scorer(asked)[0]
    found = head(torch.from_numpy(asked)).softmax(1)
    np.testing.assert_allclose(found, np.pad(expected, [(0, 0), (1, 0)]), atol=1e-5)
