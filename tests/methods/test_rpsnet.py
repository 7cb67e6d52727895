import math

import pytest
import torch
from small_learners import changed, copy_state, easy_batch, learn, small, tiny_encoder

from everlearn.core.errors import InputError
from everlearn.nn.config import ModelConfig
from everlearn.nn.resnet import ResNet


def rpsnet(**settings):
    return small("rpsnet", **{"modules": 3, "candidates": 2, **settings})


def places(names):
    return {int(name.split(".")[0]) for name in names}


def test_one_path_is_a_resnet_18():
    net, resnet = rpsnet(modules=1, candidates=1).net, ResNet(3, 4, "bn", ModelConfig().stem)
    for ours, theirs in zip(net.grid.parameters(), resnet.parameters(), strict=True):
        ours.data.copy_(theirs)
    x = net.encode(easy_batch(0).images)
    torch.testing.assert_close(net.features(x, range(9)), resnet(x), atol=1e-3, rtol=1e-3)


def test_candidates_take_one_module_a_layer_share_none_and_change_with_the_task():
    learner = rpsnet(candidates=3)
    paths = learner.paths()
    assert all([place // 3 for place in path] == list(range(9)) for path in paths)
    assert sorted(place for path in paths for place in path) == list(range(27))
    learn(learner, 0, 1)
    assert learner.paths() != paths


def test_frozen_weights_and_statistics_stay_identical():
    learner = rpsnet()
    learn(learner, 0, 1)
    frozen, before = set(learner.net.frozen.values), copy_state(learner.net.grid)
    tried = {place for path in learner.paths() for place in path}
    assert len(frozen) == 9 and tried & frozen
    learner.observe(easy_batch(1))
    assert places(changed(learner.net.grid, before)) == tried - frozen


def test_the_best_candidate_is_kept_and_the_others_leave_no_trace():
    learner, images = rpsnet(), easy_batch(0, 9).images
    fresh, paths = copy_state(learner.net.grid), learner.paths()
    learner.observe(easy_batch(0))
    learner.hits.copy_(torch.tensor([3, 7]))
    leading = learner(images, 0)
    learner.end_task(0)
    assert places(changed(learner.net.grid, fresh)) == set(paths[1])
    assert learner.net.frozen.values == paths[1]
    assert torch.equal(learner(images, 0), leading)
    assert not any(tensor.any() for tensor in (learner.hits, *learner.adam.state_dict().values()))


def test_candidates_are_ranked_before_they_learn_the_batch():
    learner, batch = rpsnet(updates=4, lr=0.03), easy_batch(0)
    heads = zip(learner.net.trial_heads, learner.paths(), strict=True)
    logits = [head(learner.net.features(learner.net.encode(batch.images), p)) for head, p in heads]
    expected = [int((each[:, :2].argmax(1) == batch.labels).sum()) for each in logits]
    learner.observe(batch)
    assert learner.hits.tolist() == expected != [10, 10]


def test_the_teacher_is_the_model_at_the_end_of_the_last_task():
    learner, batch, teachers = rpsnet(), easy_batch(1), []
    learn(learner, 0, 1)
    previous = learner(batch.images)[:, :2]
    learner.drift = lambda logits, teacher: teachers.append(teacher) or logits.new_zeros(())
    learner.observe(batch)
    learner.observe(batch)
    assert len(teachers) == 4 and all(torch.equal(each, previous) for each in teachers)


@pytest.mark.parametrize(("task", "weight"), [(1, 1), (2, 1), (3, 2.5), (4, 5)])
def test_distillation_by_hand(task, weight):
    learner = rpsnet(modules=1, candidates=1)
    learner.finished.value = task
    # At temperature 2 the teacher says (1/2, 1/2) and the student (3/4, 1/4).
    drift = learner.drift(torch.tensor([[2 * math.log(3), 0, 9]]), torch.zeros(1, 2))
    assert drift == pytest.approx(weight * math.log(4 / 3) / 2, rel=1e-5)


def test_it_trains_behind_a_frozen_encoder(tmp_path):
    model = tiny_encoder(tmp_path)
    learner = rpsnet(model=model, size=32, modules=1, candidates=1)
    before = copy_state(learner.net)
    learn(learner, 0, 1)
    moved = {name.split(".")[0] for name in changed(learner.net, before)}
    assert "grid" in moved and "encoder" not in moved
    with pytest.raises(InputError, match=r"rpsnet cannot use model\.train_encoder"):
        rpsnet(model={**model, "train_encoder": True})


def test_more_candidates_than_modules_are_refused():
    with pytest.raises(InputError, match=r"method\.candidates=4 is more than method\.modules=3"):
        rpsnet(candidates=4)
