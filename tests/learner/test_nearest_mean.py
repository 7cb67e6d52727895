import torch
from replay_tools import noise, tiny

from everlearn.core.batch import Batch


def points(labels, *coordinates):
    batch = noise(labels, 0)
    batch.images[:, 0, 0, :2] = torch.tensor(coordinates)
    return Batch(batch.images, batch.labels, 0)


def test_a_mean_is_of_unit_features_and_follows_the_memory():
    learner = tiny("icarl")
    learner.embed = lambda images: images[:, :1, 0, :2].float()
    learner.remember(points([0, 0, 1], (10, 0), (0, 1), (0, 7)))
    query = points([0], (3, 4)).images
    # Class 0 lies along (1, 1), and classes without a stored image rank below all others.
    torch.testing.assert_close(learner(query), torch.tensor([[14 / 2**0.5, 8, -20, -20]]))
    learner.remember(points([2], (6, 8)))
    assert learner(query).argmax(1).tolist() == [2]
