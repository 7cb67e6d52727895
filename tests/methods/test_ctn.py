import pytest
import torch
from small_learners import (
    SIZE,
    changed,
    copy_state,
    easy_batch,
    flat_weights,
    learn,
    small,
    tiny_encoder,
)

from everlearn.core.batch import Batch
from everlearn.core.errors import InputError
from everlearn.core.layout import Layout
from everlearn.methods.ctn.network import Controller
from everlearn.methods.registry import build_learner


def numbered(*numbers):
    """Images whose pixels all equal their number, and whose label is its parity."""
    numbers = torch.tensor(numbers)
    images = numbers.to(torch.uint8)[:, None, None, None].expand(-1, 3, SIZE, SIZE)
    return Batch(images, numbers % 2, 0)


def numbers_of(batch):
    numbers = batch.images[:, 0, 0, 0]
    assert torch.equal(numbers % 2, batch.labels)
    return numbers.tolist()


def test_it_has_the_parameter_count_of_mufans_table_8():
    ctn = build_learner("ctn", "task-incremental")
    ctn.grow(Layout((10,) * 5))
    assert sum(weight.numel() for weight in ctn.parameters()) == 11_261_362


def test_the_transformation_by_hand():
    controller = Controller(1, 2, seed=0)
    controller.grow(1)
    controller.linear.weight.data.zero_()
    controller.linear.bias.data = torch.tensor([3.0, -4, 0, 2])  # a = (0.6, -0.8), b = (0, 1)
    features = controller(torch.tensor([[[[1.0, 3]], [[1, 3]]]]), torch.tensor([0]))
    assert features[0].tolist() == pytest.approx([3.2, 2.1])
    features[0, 0].backward()  # with the norm detached, only a's own entry has a gradient
    assert controller.linear.bias.grad.tolist() == pytest.approx([0.4, 0, 0.5, 0])


def test_inner_steps_train_the_base_and_outer_steps_the_controller():
    ctn, batch = small("ctn", rounds=1, updates=1), easy_batch(1)
    learn(ctn, 0, 1)
    base, controller = flat_weights(ctn.net.base), flat_weights(ctn.net.controller)
    ctn.inner_step(batch.images, batch)
    assert torch.equal(flat_weights(ctn.net.controller), controller)
    assert not torch.equal(flat_weights(ctn.net.base), base)
    base, embeddings = flat_weights(ctn.net.base), ctn.net.controller.embeddings.clone()
    ctn.outer_step()
    assert torch.equal(flat_weights(ctn.net.base), base)
    assert (ctn.net.controller.embeddings != embeddings).any(1).tolist() == [True, False, False]


def test_outer_gradients_are_clipped():
    ctn = small("ctn")
    ctn.semantic.add(easy_batch(0))
    ctn.net.base.head.weight.data *= 1e4
    before = flat_weights(ctn.net.controller)
    ctn.outer_step()
    assert (flat_weights(ctn.net.controller) - before).abs().max() == pytest.approx(0.05, rel=1e-4)


@pytest.mark.parametrize(("phase", "steps"), [("online", "iioiio"), ("pretrain", "io")])
def test_the_order_of_steps(phase, steps):
    ctn, taken = small("ctn"), []
    ctn.inner_step = lambda *_: taken.append("i") or {}
    ctn.outer_step = lambda: taken.append("o") or {}
    ctn.observe(easy_batch(0, phase=phase))
    assert "".join(taken) == steps
    assert (ctn.memory.per_task, ctn.semantic.per_task) == (40, 10)


def test_a_held_out_image_is_trained_on_only_once_evicted():
    ctn, trained = small("ctn", rounds=1, updates=1, memory_per_task=10), []
    ctn.inner_step = lambda _, batch: trained.append(numbers_of(batch)) or {}
    for first in range(0, 12, 3):
        ctn.observe(numbered(first, first + 1, first + 2))
    assert trained == [[1, 2], [4, 5], [0, 7, 8], [3, 10, 11]]
    assert numbers_of(ctn.semantic.read(ctn.semantic.filled())) == [6, 9]
    assert not {6, 9} & {*numbers_of(ctn.memory.read(ctn.memory.filled()))}


def test_each_image_uses_its_own_tasks_embedding():
    ctn = small("ctn").eval()
    labels, images = torch.tensor([4, 0, 3]), easy_batch(0).images[:3]
    logits = ctn.logits(*ctn.net.last_maps(images), Batch(images, labels))
    for row, label in enumerate(labels.tolist()):
        torch.testing.assert_close(logits[row, label], ctn(images, label // 2)[row, label])


def test_distillation_starts_at_zero_and_grows_with_drift():
    ctn, batch = small("ctn", augment=False, rounds=1, updates=1), easy_batch(1)
    learn(ctn, 0, 1)
    assert ctn.inner_step(batch.images, batch)["distill"] == pytest.approx(0, abs=1e-4)
    ctn.net.base.head.bias.data[0] += 5
    assert ctn.inner_step(batch.images, batch)["distill"] > 1


@pytest.mark.parametrize("settings", [{}, {"memory_per_task": 0}, {"semantic_share": 1}])
def test_single_images(settings):
    ctn = small("ctn", rounds=1, updates=1, **settings)
    for task in range(2):
        assert all(loss.isfinite() for loss in ctn.observe(easy_batch(task)[:1]).values())
        ctn.end_task(task)
    assert all(tensor.isfinite().all() for tensor in ctn.state_dict().values())


def test_it_trains_behind_a_frozen_encoder(tmp_path):
    model = tiny_encoder(tmp_path)
    ctn = small("ctn", model=model, size=32, rounds=1, updates=1)
    before = copy_state(ctn.net.base), copy_state(ctn.net.controller)
    learn(ctn, 0, 1)
    learn(ctn, 1, 1)
    assert {name.split(".")[0] for name in changed(ctn.net.base, before[0])} == {"trunk", "head"}
    assert changed(ctn.net.controller, before[1])
    with pytest.raises(InputError, match=r"ctn cannot use model\.pyramid='standard'"):
        small("ctn", model={**model, "pyramid": "standard"})
