import torch
from replay_tools import changed, noise, state, tiny, two_tasks, weights

SETTINGS = {"lr": 0.03, "updates": 2, "replay_size": 4}


def test_a_meta_rate_of_zero_leaves_the_network_unchanged():
    learner = tiny("mer", meta_lr=0, **SETTINGS)
    before = state(learner.net)
    two_tasks(learner)
    assert not changed(before, state(learner.net))
    assert len(learner.memory) == 18


def test_a_meta_rate_of_one_is_plain_replay():
    mer, er = tiny("mer", meta_lr=1, **SETTINGS), tiny("er", **SETTINGS)
    two_tasks(mer)
    two_tasks(er)
    assert not changed(state(er), state(mer))


def test_weights_go_part_of_the_way_and_counters_all_of_it():
    model = {"norm": "brn"}
    mer, er = tiny("mer", model=model, **SETTINGS), tiny("er", model=model, **SETTINGS)
    start = weights(er.net)
    for learner in (mer, er):
        learner.observe(noise([0, 1, 0, 1], 0))
    expected = {name: 0.7 * start[name] + 0.3 * end for name, end in weights(er.net).items()}
    torch.testing.assert_close(weights(mer.net), expected)
    assert mer.net.trunk.stem.norm.images_seen == 8
