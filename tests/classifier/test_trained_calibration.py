import math

import pytest
import torch

from everlearn.trained.calibration import Calibrator, CosineCalibration, prototypes_of


def fitted(logits, labels):
    calibration = CosineCalibration()
    calibration.add_scores(logits, labels)
    return calibration


def test_it_recovers_the_temperature_that_made_the_labels():
    dice = torch.Generator().manual_seed(0)
    logits = 40 * torch.randn(4000, 5, generator=dice)
    labels = (logits / 20).softmax(1).multinomial(1, generator=dice)[:, 0]
    whole, halves = fitted(logits, labels), fitted(logits[:1000], labels[:1000])
    halves.add_scores(logits[1000:], labels[1000:])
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
