import math

import pytest
import torch

from everlearn.losses.contrastive import supervised_contrastive


@pytest.mark.parametrize("rows", [2, 5])
def test_an_anchor_is_left_out_of_its_own_denominator(rows):
    loss = supervised_contrastive(torch.ones(rows, 3), torch.zeros(rows), 0.1)
    assert loss.item() == pytest.approx(math.log(rows - 1), abs=1e-6)


def test_a_row_without_a_positive_is_a_negative_but_no_anchor():
    embeddings = torch.tensor([[2.0, 0], [5, 0], [0, 1]])
    loss = supervised_contrastive(embeddings, torch.tensor([0, 0, 1]), 0.5)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-2)))


@pytest.mark.parametrize("rows", [1, 3])
def test_no_positive_at_all_gives_zero_and_a_finite_gradient(rows):
    embeddings = torch.eye(rows, 3, requires_grad=True)
    loss = supervised_contrastive(embeddings, torch.arange(rows), 0.1)
    assert loss == 0
    assert not torch.autograd.grad(loss, embeddings)[0].any()
