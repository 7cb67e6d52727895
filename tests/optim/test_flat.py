import torch

from everlearn.optim.flat import flat_gradient, inner_products, unflatten


def test_a_weight_without_a_gradient_keeps_its_place():
    weights = [torch.ones(2, requires_grad=True) for _ in range(3)]
    loss = 3 * weights[0].sum() + 5 * weights[2][1]
    vector = flat_gradient(loss, weights)
    assert vector.tolist() == [3, 3, 0, 0, 0, 5]
    assert [grad.tolist() for grad in unflatten(vector, weights)] == [[3, 3], [0, 0], [0, 5]]


def test_inner_products_keep_what_single_precision_would_lose():
    first = torch.zeros(300_000)
    first[0], first[1], first[-1] = 1e4, 1e-2, 2
    second = torch.ones(300_000)
    products = inner_products([first, second])
    assert abs(products[0, 0] - 100_000_004.0001) < 1e-6
    assert products[0, 1] == products[1, 0] and abs(products[0, 1] - 10_002.01) < 1e-6
    assert products[1, 1] == 300_000
