import copy

import torch
from replay_tools import changed, noise, spy, state, tiny, two_tasks, weights
from torch.nn import functional as F

from everlearn.core.layout import Layout


def with_weights(net, values):
    other = copy.deepcopy(net)
    for weight, value in zip(other.parameters(), values, strict=True):
        weight.data = value.clone()
    return other


def test_the_losses_on_the_joined_batch():
    learner = tiny("er-mkd", lr=0.01)
    two_tasks(learner)
    student = copy.deepcopy(learner.net)
    teacher = with_weights(student, learner.teacher.buffers())
    draws, views = spy(learner.memory, "sample"), spy(learner.augment, "forward")
    batch = noise([2, 3], 1)
    losses = learner.observe(batch)
    past, (((plain,), distorted),) = draws[0][1], views
    assert torch.equal(plain, torch.cat([batch.images, past.images]))
    labels = torch.cat([batch.labels, past.labels])
    target = (teacher(distorted) / 4).softmax(1)
    first, second = (
        F.kl_div((student(images) / 4).log_softmax(1), target, reduction="batchmean")
        for images in (distorted, plain)
    )
    expected = {
        "labels": F.cross_entropy(student(distorted), labels),
        "distill": 5.5 * 16 * (first + second) / 2,
    }
    torch.testing.assert_close(losses, expected, atol=1e-3, rtol=1e-3)


def test_the_student_takes_an_adam_step_and_the_teacher_a_hundredth_of_it():
    learner = tiny("er-mkd", lr=0.1)
    start = weights(learner.net)
    learner.observe(noise([0, 1, 1], 0))
    end = weights(learner.net)
    torch.testing.assert_close((end["head.bias"] - start["head.bias"]).abs(), torch.full((4,), 0.1))
    expected = [0.99 * start[name] + 0.01 * end[name] for name in start]
    torch.testing.assert_close(list(learner.teacher.buffers()), expected)


def test_it_predicts_with_the_mean_weights_and_the_students_statistics():
    learner, images = tiny("er-mkd", lr=0.01), noise([0, 1]).images
    two_tasks(learner)
    pairs = zip(learner.net.parameters(), learner.teacher.buffers(), strict=True)
    mean = with_weights(learner.net, [(student + teacher) / 2 for student, teacher in pairs])
    torch.testing.assert_close(learner(images), mean.eval()(images), atol=1e-4, rtol=1e-4)


def test_teaching_leaves_the_students_statistics_alone():
    learner = tiny("er-mkd")
    before = state(learner)
    learner.teacher(learner.net, noise([0, 1]).images)
    assert not changed(before, state(learner))


def test_growth_copies_only_the_new_rows_to_the_teacher():
    learner = tiny("er-mkd")
    two_tasks(learner)
    *_, teachers_bias = learner.teacher.buffers()
    expected = teachers_bias.clone()
    learner.grow(Layout((2, 2, 3)))
    assert torch.equal(teachers_bias, torch.cat([expected, learner.net.head.bias[4:]]))


def test_the_teacher_can_start_at_a_share_of_the_student():
    learner = tiny("er-mkd", teacher_start=0.01)
    expected = [0.01 * weight for weight in weights(learner.net).values()]
    torch.testing.assert_close(list(learner.teacher.buffers()), expected)
