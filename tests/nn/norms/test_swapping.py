import pytest
import torch
from torch import nn

from everlearn import InputError
from everlearn.nn.norms import swap_batch_norms


def network(channels=4):
    layers = [nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, channels, 1)]
    return nn.Sequential(*layers, nn.BatchNorm2d(channels))


@pytest.mark.parametrize("norm", ["spn", "sn", "brn"])
def test_a_bfloat16_network_stays_one(norm):
    swapped = swap_batch_norms(network().bfloat16(), norm)
    assert swapped(torch.ones(2, 3, 4, 4).bfloat16()).dtype == torch.bfloat16


def test_a_refusal_names_the_layer_and_swaps_nothing():
    narrow = network(channels=1)
    with pytest.raises(InputError, match="layer '3'"):
        swap_batch_norms(narrow)
    assert isinstance(narrow[1], nn.BatchNorm2d)
    with pytest.raises(InputError, match="no BatchNorm2d"):
        swap_batch_norms(nn.Sequential(nn.SyncBatchNorm(4)))


def test_frozen_layers_stay_frozen():
    partly = network()
    partly[1].requires_grad_(False)
    swap_batch_norms(partly)
    assert [partly[index].mean_logits.requires_grad for index in (1, 3)] == [False, True]
