import math

import pytest
import torch
from torch.nn import functional as F

from everlearn.classifier.calibration.cosine import Calibrator, CosineCalibration, prototypes_of
from everlearn.classifier.calibration.views import ViewCalibration
from everlearn.classifier.results import Confusion, Guess, Prediction
from everlearn.classifier.upkeep.evaluation import Answers, summarise
from everlearn.methods.slda import Slda


def fitted(logits, labels):
    calibration = CosineCalibration()
    calibration.add_scores(logits, labels)
    return calibration


def test_it_recovers_the_temperature_that_made_the_labels():
    dice = torch.Generator().manual_seed(0)
    logits = 40 * torch.randn(4000, 5, generator=dice)
    labels = (logits / 20).softmax(1).multinomial(1, generator=dice)[:, 0]
    whole, halves = fitted(logits, labels), fitted(logits[:1000], labels[:1000])
    halves.absorb(fitted(logits[1000:], labels[1000:]))
    assert whole.scale() == pytest.approx(1 / 20, rel=0.06)
    assert halves.scale() == pytest.approx(whole.scale())


def test_eight_right_answers_earn_nine_tenths_and_absent_classes_are_ignored():
    logits = torch.tensor([[1.0, 0.0, -math.inf]]).repeat(9, 1)
    labels = torch.tensor([0] * 8 + [2])
    assert fitted(logits, labels).scale() == pytest.approx(math.log(9), rel=0.03)
    assert fitted(logits[:8, :1], labels[:8]).scale() is None


def test_familiarity_is_the_share_of_held_out_images_that_were_less_close():
    calibration = CosineCalibration()
    calibration.add_cosines(torch.tensor([0.21] * 1000 + [0.8] * 9000))
    judge = Calibrator(math.log(3), torch.eye(2), calibration.usual_cosines())
    summaries = torch.tensor([[0.0, 1.0], [0.5, 0.0], [0.8, 0.6]])
    probabilities, familiarity = judge(torch.tensor([[1.0, 0.0]] * 3), summaries)
    assert probabilities[0].tolist() == pytest.approx([0.75, 0.25])
    assert familiarity.tolist() == pytest.approx([0, 0.1, 0.55], abs=1e-3)


def test_a_class_of_one_image_is_as_familiar_as_a_large_one():
    dice = torch.Generator().manual_seed(0)
    noise = torch.randn(400, 2000, generator=dice, dtype=torch.float64) / 2000**0.5
    images = torch.nn.functional.normalize(noise + 0.8 * torch.eye(2000)[0], dim=1)
    sums = torch.stack([images[0], images[1:200].sum(0)])
    rare, common = (images[200:] @ prototypes_of(sums, torch.tensor([1, 199])).T).mean(0).tolist()
    assert rare == pytest.approx(common, rel=0.05)


def test_evaluation_by_hand():
    def said(best, confidence, known=True):
        return Prediction("", best if known else None, confidence, 0.5, [Guess(best, confidence)])

    predictions = [said("a", 1.0), said("b", 0.9), said("b", 0.6, known=False), said("a", 0.3)]
    result = summarise(Answers(["a", "a", "b", "c"], predictions, 4), {"a": 20, "b": 5})
    assert result.accuracy == 50
    assert result.calibration_error == pytest.approx(100 * (0.9 + 0.4 + 0.3) / 4)
    scores = {
        name: (s.images, s.accuracy, s.unknown, s.taught) for name, s in result.classes.items()
    }
    assert scores == {"a": (2, 50, 0, True), "b": (1, 100, 100, True), "c": (1, 0, 0, False)}
    assert result.confusions == [Confusion("a", "b", 1), Confusion("c", "a", 1)]
    assert result.interval == pytest.approx((15.0, 85.0), abs=0.01)  # Wilson's, for 2 of 4
    assert result.needs_images == ["c", "a", "b"]
    assert [(each.label, each.confidence) for each in result.mistakes] == [("a", 0.9), ("c", 0.3)]


def test_the_low_cosine_is_the_mean_of_the_lowest_4_percent():
    calibration = CosineCalibration()
    calibration.add_cosines(torch.tensor([0.1] + [0.3] * 9 + [0.9] * 90), worth=1e6)
    assert float(calibration.low_cosine()) == pytest.approx((0.1 + 3 * 0.3) / 4, abs=1e-5)


def test_a_small_varied_class_sets_the_low_cosine_among_large_tight_ones():
    draws, labels = torch.Generator().manual_seed(0), torch.tensor([0] * 400 + [1] * 6)
    spread = torch.tensor([0.02, 0.2])[labels, None]
    points = F.normalize(F.one_hot(labels, 32) + spread * torch.randn(406, 32, generator=draws))
    heads = Slda.build_heads(Slda.Config(), {"summary": 32}, seed=0)
    heads.grow(2)
    heads.add(points, labels)
    held_out = list(heads.held_out(points, labels, torch.arange(406)))
    varied = F.cosine_similarity(points[400:], points[400:].sum(0) - points[400:])
    assert float(ViewCalibration.fit(heads, held_out, points).low_cosine) < varied.mean()
