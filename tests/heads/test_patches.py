import math

import numpy as np
import pytest

from everlearn.heads.good_scores import GoodScores
from everlearn.heads.patches import KEPT, RIDGE, image_score, keep, patch_scores


def test_a_patch_between_known_ones_scores_as_low_as_they_do():
    axes = np.eye(9, dtype=np.float32)
    patches = np.array(
        [axes[0], 0.6 * axes[0] + 0.8 * axes[1], 0.6 * axes[0] + 0.8 * axes[8], axes[8]]
    )
    explained = np.array([1, 1, 0.36, 0]) / (1 + RIDGE)
    np.testing.assert_allclose(patch_scores(patches, axes[:8]), 1 - explained, atol=1e-6)


def test_an_images_score_is_the_mean_of_its_worst_three():
    assert image_score(np.array([[0, 9, 1], [3, 2, 6]])) == 6


def test_a_rare_patch_is_kept():
    patches = np.eye(3, dtype=np.float32)[[0] * 500 + [1] + [0] * 75]
    kept = keep(patches)
    assert kept.shape == (KEPT, 3)
    assert kept[:2].tolist() == [[127, 0, 0], [0, 127, 0]]


@pytest.mark.parametrize("images", [5, 16, 64])
def test_the_threshold_rejects_about_the_share_that_was_asked(images):
    draws, rejected = np.random.default_rng(0), []
    for _ in range(400):
        limit = GoodScores.fit(draws.lognormal(-1, 0.15, images).tolist()).threshold(0.02)
        rejected.append(math.erfc((math.log(limit) + 1) / 0.15 / math.sqrt(2)) / 2)
    assert 0.008 < np.mean(rejected) < 0.025
