"""The variants of InstAParam: the meta-graph, the two stages and the switches."""

import copy
import math

import pytest
import torch

from everlearn.core.batch import Batch
from everlearn.core.engine import use_engine
from everlearn.core.errors import InputError
from everlearn.core.flops import counting
from everlearn.core.layout import Layout
from everlearn.core.seeding import generator
from everlearn.methods.instaparam.graph import completed
from everlearn.methods.registry import build_learner
from everlearn.optim.gradients import gradients, trainable
from everlearn.testing.easy_stream import easy_images, task_labels

GUIDED, GUIDED_SINGLE = "instaparam-guided", "instaparam-single-guided"
every = pytest.mark.parametrize("name", [GUIDED, GUIDED_SINGLE, "instaparam", "instaparam-single"])
guided = pytest.mark.parametrize("name", [GUIDED, GUIDED_SINGLE])
engines = pytest.mark.parametrize("engine", ["auto", "plain"])


def small(name="instaparam-single", scenario="task-incremental", model=None, **method):
    model = {"width": 4, "norm": "gn", **(model or {})}
    learner = build_learner(name, scenario, method={"updates": 1, **method}, model=model)
    learner.grow(Layout((2, 2)))
    return learner


def batch(task=0, images=4, size=8, **fields):
    labels = task_labels(task)[:images]
    return Batch(easy_images(labels, size, task), labels, task, **fields)


def second_task(learner):
    learner.observe(batch(0))
    learner.end_task(0)
    return learner


def force(learner, options):
    """Every image now draws these options in every layer."""

    def propose(images):
        proposal = type(learner.router).propose(learner.router, images)
        drawn = torch.zeros_like(proposal.drawn)
        drawn[..., options] = True
        return proposal._replace(drawn=drawn)

    learner.router.propose = propose


def changes(module, action):
    """For each tensor of the state, which entries the action changed."""
    before = copy.deepcopy(module.state_dict())
    action()
    return {name: value != before[name] for name, value in module.state_dict().items()}


def changed(module, action):
    return {name for name, entries in changes(module, action).items() if entries.any()}


def size_of(*modules):
    return sum(weight.numel() for weight in trainable(*modules))


def first_options(images, options, picked=1):
    return (torch.arange(options) < picked).expand(images, 8, options).clone()


@pytest.mark.parametrize(
    ("name", "method", "millions", "controller"),
    [
        ("instaparam", {}, 43.2, 77_240),
        (GUIDED, {"shortcut": True}, 43.4, 77_240),
        (
            "instaparam",
            {"kernels": "3,5,3,5,3", "groups": "1,1,2,2,8"},
            76.7,
            77_240,
        ),
        ("instaparam-single", {}, 15.140938, 76_720),
        (GUIDED_SINGLE, {}, 15.163978, 76_720),
    ],
)
def test_parameter_counts_are_the_papers(name, method, millions, controller):
    with torch.device("meta"):
        learner = build_learner(name, "task-incremental", method={"penalty": "off", **method})
    head = 513 * 10
    decimals = len(str(millions).split(".")[1])
    assert round((size_of(learner.graph) + head) / 1e6, decimals) == millions
    assert size_of(learner.router) == controller


def test_crops_share_their_norms_unless_those_keep_running_statistics():
    with torch.device("meta"):
        shared = build_learner("instaparam-single", "task-incremental", model={"norm": "gn"})
    assert size_of(shared.graph) + 513 * 10 == 15_140_938
    learner = small(model={"norm": "bn"})
    force(learner, [2])  # the 3×3 crop, which is second by size
    names = changed(learner.graph, lambda: learner.observe(batch()))
    assert {name.split(".")[4] for name in names if "_norms." in name} == {"1"}


@guided
def test_standardised_features_have_no_scale_for_the_path_to_change(name):
    def moments(**method):
        features = small(name, **method).inspect(batch().images, 0)["embedding"]
        return torch.stack(torch.var_mean(features, 1, correction=0), 1)

    unit = torch.tensor([1.0, 0.0]).expand(4, 2)
    torch.testing.assert_close(moments(), unit, rtol=0, atol=1e-3)
    assert not torch.allclose(moments(standardise_features=False), unit, atol=0.1)


def test_an_empty_layer_takes_its_third_option_or_is_skipped():
    paths = torch.zeros(2, 8, 5, dtype=torch.bool)
    paths[1, 0, 4] = True
    assert completed(paths)[0].nonzero().tolist() == [[0, 2], [2, 2], [4, 2], [6, 2]]
    assert completed(paths)[1].nonzero().tolist() == [[0, 4], [2, 2], [4, 2], [6, 2]]


@pytest.mark.parametrize("shortcut", [False, True])
def test_a_layer_sums_its_picked_blocks(shortcut):
    layer = small(GUIDED, shortcut=shortcut).graph.layers[1]
    x = torch.randn(2, 4, 5, 5, generator=generator(0))
    picks = torch.tensor([[1, 0, 0, 1, 0], [0, 0, 0, 0, 0]]).bool()
    total = layer(x, picks, sparse=True)
    expected = layer.blocks[0](x, 3).relu() + layer.blocks[3](x, 3).relu() + shortcut * x
    torch.testing.assert_close(total, torch.stack([expected[0], x[1]]))


def test_superkernel_options_each_add_the_shortcut():
    layer = small().graph.layers[1]
    x = torch.randn(2, 4, 5, 5, generator=generator(0))
    total = layer(x, torch.tensor([[1, 0, 1, 0], [0, 0, 0, 0]]).bool(), sparse=True)
    expected = (layer.block(x, 7) + x).relu() + (layer.block(x, 3) + x).relu()
    torch.testing.assert_close(total, torch.stack([expected[0], x[1]]))


@pytest.mark.parametrize("norm", ["gn", "bn"])
@pytest.mark.parametrize("share", [0.0, 0.35, 1.0])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("instaparam", {}),
        (GUIDED, {"shortcut": True, "kernels": (5, 1), "groups": (2, 1)}),
        ("instaparam-single", {}),
    ],
)
def test_sparse_and_dense_routing_agree(name, method, share, norm):
    learner = small(name, model={"norm": norm}, **method)
    graph, results = learner.graph.double(), []
    maps = torch.randn(4, 3, 9, 9, generator=generator(0), dtype=torch.float64)
    paths = torch.rand(4, *learner.path_shape, generator=generator(1)) < share
    for engine in ("auto", "plain"):
        with use_engine(engine), counting() as tally:
            logits, weights = graph(graph.stem(maps), paths), trainable(graph)
            grads = gradients(logits.square().sum(), weights)
        filled = [0 * w if s is None else s for w, s in zip(weights, grads, strict=True)]
        results.append((logits, filled, tally.flops))
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-9)


@every
@pytest.mark.parametrize("norm", ["gn", "bn"])
def test_both_engines_train_alike_and_count_the_same_flops(name, norm):
    start, results = second_task(small(name, model={"norm": norm}, lr=1e-3)), []
    for engine in ("auto", "plain"):
        learner = copy.deepcopy(start)
        with use_engine(engine), counting() as tally:
            losses = learner.observe(batch(1, size=16))
        results.append((losses, learner.graph.state_dict(), tally.flops))
    torch.testing.assert_close(results[0][:2], results[1][:2], rtol=1e-3, atol=1e-3)
    assert results[0][2] == results[1][2]


def test_flops_are_those_of_the_picked_blocks():
    layer, x = small("instaparam").graph.layers[0], torch.zeros(3, 4, 8, 8)
    picks = torch.tensor([[1, 1, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]).bool()
    with counting() as tally:
        layer(x, picks, sparse=False)
    convolution = 2 * 8 * 8 * 4 * 4 * 3 * 3
    assert tally.flops == 2 * (2 * convolution) + 1.5 * convolution


@pytest.mark.parametrize(("engine", "expected"), [("auto", [4, 4]), ("plain", [4, 4, 4])])
def test_auto_runs_a_block_once_for_the_drawn_paths_and_once_for_the_greedy(engine, expected):
    learner, seen = small("instaparam", threshold=0), {0: [], 1: []}
    force(learner, [0])
    for option, sizes in seen.items():
        block = learner.graph.layers[3].blocks[option]
        block.register_forward_hook(lambda _, __, y, sizes=sizes: sizes.append(len(y)))
    with use_engine(engine):
        learner.observe(batch())
    assert seen == {0: expected, 1: [4] if engine == "auto" else expected}


@engines
@pytest.mark.parametrize(("penalty", "norm"), [("ewc", "gn"), ("l2", "gn"), ("ewc", "bn")])
def test_blocks_that_no_image_picked_stay_bit_identical(engine, penalty, norm):
    learner = second_task(small("instaparam", model={"norm": norm}, penalty=penalty))
    learner.observe(batch(1))  # off the anchors, so that a stray penalty would show
    force(learner, [1, 3])
    with use_engine(engine):
        names = changed(learner.graph, lambda: learner.observe(batch(1)))
    blocks = {(name.split(".")[1], name.split(".")[3]) for name in names if ".blocks." in name}
    assert blocks == {(str(layer), option) for layer in range(8) for option in "13"}


@engines
@pytest.mark.parametrize("norm", ["gn", "bn"])
@pytest.mark.parametrize(("options", "size"), [([0], 7), ([2], 3), ([1, 3], 5)])
def test_a_superkernel_changes_only_inside_the_largest_picked_crop(engine, options, size, norm):
    learner = second_task(small(model={"norm": norm}, penalty="l2"))
    learner.observe(batch(1))
    force(learner, options)
    with use_engine(engine):
        moved = changes(learner.graph, lambda: learner.observe(batch(1)))
    inside = (torch.arange(7) - 3).abs() <= size // 2
    for conv in ("first", "second"):
        taps = moved[f"layers.0.block.{conv}.weight"].flatten(0, 1).any(0)
        assert torch.equal(taps, inside[:, None] & inside)


@pytest.mark.parametrize("penalty", ["ewc", "l2"])
def test_the_penalty_holds_picked_blocks_near_their_anchors(penalty):
    def drift(**method):
        learner = second_task(
            small(
                GUIDED_SINGLE, routing="random", random_share=1, lr=1e-6, initial_gain=0.1, **method
            )
        )
        before = torch.nn.utils.parameters_to_vector(learner.graph.body())
        for _ in range(5):
            learner.observe(batch(1))
        return (torch.nn.utils.parameters_to_vector(learner.graph.body()) - before).norm()

    assert drift(penalty=penalty, **{f"{penalty}_weight": 1e15}) < drift(penalty="off") / 2


@pytest.mark.parametrize(("penalty", "copies"), [("off", 0), ("l2", 1), ("ewc", 3)])
def test_the_penalty_keeps_no_more_state_than_it_needs(penalty, copies):
    learner = second_task(small(penalty=penalty))
    kept = sum(values.numel() for values in learner.anchors.buffers() if values.ndim)
    assert kept == copies * sum(weight.numel() for weight in learner.graph.body())


@pytest.mark.parametrize(
    ("drop_path", "kept"), [(0.5, [1, 1, 0.75, 0.5]), (0.8, [1, 1, 0.6, 0.2]), (0, [1, 1, 1, 1])]
)
def test_pretraining_drops_paths_on_its_schedule(drop_path, kept):
    learner, drawn = small(drop_path=drop_path), []
    learner.graph.register_forward_pre_hook(lambda _, inputs: drawn.append(inputs[1]))
    labels = task_labels(0).repeat(4)
    for progress in (0, 0.5, 0.75, 1):
        learner.observe(Batch(easy_images(labels, 4), labels, 0, "pretrain", progress))
    assert drawn[0].all() and drawn[1].all()
    assert [float(paths.float().mean()) for paths in drawn] == pytest.approx(kept, abs=0.04)
    assert (drawn[-1][0] != drawn[-1][1]).any() == (drop_path > 0)


@pytest.mark.parametrize("pretrain", [True, False])
def test_pretraining_touches_only_the_meta_graph_unless_switched_off(pretrain):
    learner, images = small(pretrain=pretrain, updates=3), batch(phase="pretrain", progress=0.0)
    names = changed(learner, lambda: learner.observe(images))
    learner.end_task(0)
    parts = {name.split(".")[0] for name in names}
    assert "graph" in parts
    assert parts.isdisjoint({"router", "anchors"}) == pretrain
    assert learner.router.adam.state_dict()["steps._extra_state"][0] == (0 if pretrain else 1)
    assert learner.inspect(images.images, 0)["path"].all() == pretrain


def test_a_finished_task_keeps_its_own_controller():
    learner, images = second_task(small()), batch().images
    before = learner.inspect(images, 0)["path"]
    assert torch.equal(learner.inspect(images, 1)["path"], before)
    names = changed(learner.router, lambda: learner.observe(batch(1)))
    assert "controller.output.bias" in names
    assert not any(name.startswith(("copies", "history")) for name in names)
    learner.router.controller.output.bias.data += 100
    assert torch.equal(learner.inspect(images, 0)["path"], before)
    assert learner.inspect(images, 1)["path"].all() and not before.all()


def test_each_task_has_offsets_of_its_own_which_training_leaves_alone():
    learner = small(GUIDED_SINGLE)
    first = learner.router.controller.spread.offset.clone()
    second_task(learner)
    assert torch.equal(learner.router.copies[0].spread.offset, first)
    assert (learner.router.controller.spread.offset != first).all()


@guided
@pytest.mark.parametrize("kept", [True, False])
def test_a_finished_task_is_tested_with_its_own_running_statistics(name, kept):
    learner, images = small(name, model={"norm": "bn"}, task_statistics=kept), batch().images
    before = second_task(learner)(images, 0)
    for statistic in learner.graph.statistics():
        statistic += 1
    assert not changed(learner, lambda: learner(images, 0))
    assert torch.equal(learner(images, 0), before) == kept


def test_eq_8_as_printed_counts_the_drawn_paths_of_the_present_task_too():
    def second_chances(counts):
        learner = small(exploration_counts=counts, threshold=1, probability_bound=0.8)
        force(learner, [0])
        learner.observe(batch())
        return learner.router.recent, learner.router.propose(batch().images).chances

    (_, plain), (counted, nudged) = second_chances("tasks"), second_chances("batches")
    assert counted.tolist() == [[4, 0, 0, 0]] * 8
    expected = torch.tensor([0.09933, 0.00067, 0.00067, 0.00067]).expand_as(plain)
    torch.testing.assert_close(plain - nudged, expected, rtol=0, atol=1e-5)


def test_history_counts_each_image_once():
    learner = small(threshold=0, updates=2, exploration_counts="tasks")
    learner.observe(batch())
    learner.observe(batch(epoch=1))
    learner.end_task(0)
    assert learner.router.history.unique().tolist() == [4]
    assert learner.router.adam.state_dict()["steps._extra_state"][0] == 4


def test_the_advantage_is_the_drawn_reward_less_the_greedy_one():
    learner, advantages = small(threshold=1), []
    force(learner, [0])
    learner.graph.head.bias.data[:] = torch.tensor([1e3, 0, 1e6, 0])  # class 0, within task 0
    learner.router.reinforce = lambda _, advantage, labels: advantages.append(advantage)
    learner.observe(batch(images=2))
    # Of 32 blocks the drawn path takes 8, and the empty greedy path is forced to take 4.
    assert advantages[0].tolist() == pytest.approx([30 * math.log(24 / 28), 0], abs=1e-4)


@every
def test_the_state_holds_no_training_image(name):
    learner = small(name)
    images = torch.randint(256, (4, 3, 11, 11), dtype=torch.uint8, generator=generator(0))
    shapes = {name: value.shape for name, value in learner.state_dict().items()}
    learner.observe(Batch(images, batch().labels, 0))
    learner.end_task(0)
    state = learner.state_dict()
    assert {name: value.shape for name, value in state.items()} == shapes
    assert not any(11 in shape or 121 in shape or 363 in shape for shape in shapes.values())
    saved = b"".join(value.numpy().tobytes() for value in state.values())
    for form in (images, images.float(), images / 255, learner.graph.encode(images)):
        assert not any(image[0, 0].numpy().tobytes() in saved for image in form)


@pytest.mark.parametrize(("routing", "distinct"), [("random", 10), ("random-per-task", 1)])
def test_random_paths_are_repeatable_and_need_no_controller(routing, distinct):
    learner, images = second_task(small(routing=routing)), batch(images=10).images
    paths = learner.inspect(images, 0)["path"]
    assert size_of(learner.router) == 0
    assert len(paths.unique(dim=0)) == distinct
    assert torch.equal(learner.inspect(images[3:5], 0)["path"], paths[3:5])
    assert not torch.equal(learner.inspect(images, 1)["path"], paths)
    assert torch.equal(learner.router.draw(images, 0), learner.router(images, 0)) == (distinct == 1)


@pytest.mark.parametrize("drop", [False, True])
def test_a_foreign_image_trains_its_own_head_or_is_dropped(drop):
    learner, labels = small(scenario="blurry", drop_foreign=drop), torch.tensor([0, 1, 3])
    mixed = Batch(easy_images(labels, 8), labels, 0)
    moved = changes(learner.graph.head, lambda: learner.observe(mixed))
    assert moved["bias"].tolist() == [True, True, not drop, not drop]
    assert bool(changed(learner, lambda: learner.observe(mixed[2:]))) != drop


@every
@pytest.mark.parametrize(
    ("model", "size"),
    [({"width": 3, "norm": "spn"}, 7), ({"stem": "7x7-pool"}, 19), ({"norm": "ln"}, 1)],
)
def test_one_image_of_any_size_through_any_network(name, model, size):
    learner, one = small(name, model=model), batch(images=1, size=size)
    assert learner(one.images, 1).isfinite().tolist() == [[False, False, True, True]]
    assert all(loss.isfinite() for loss in learner.observe(one).values())
    seen = learner.inspect(one.images, 0)
    assert seen["path"].shape == (1, 8, len(learner.config.kernels))
    assert seen["embedding"].shape == (1, 8 * learner.setup.model.width)


def test_a_frozen_encoder_feeds_the_meta_graph():
    learner = small(model={"encoder": "timm/resnet18.a1_in1k"})
    names = changed(learner.graph, lambda: learner.observe(batch(size=32, images=2)))
    assert {name.split(".")[0] for name in names} == {"stem", "layers", "head"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenario": "class-incremental"}, "supports: task-incremental, blurry"),
        ({"kernels": "3,5"}, "lists 2 options and method.groups 5"),
        ({"kernels": 4, "groups": 1}, "must be odd"),
        ({"kernels": [], "groups": []}, "at least 1"),
        ({"penalty": "l1"}, "'ewc', 'l2' or 'off'"),
        ({"model": {"encoder": "timm/resnet18.a1_in1k", "pyramid": "standard"}}, "model.pyramid"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        small("instaparam", **arguments)


def test_an_unknown_task_is_refused():
    with pytest.raises(InputError, match="no task 2"):
        small()(batch().images, 2)


@pytest.mark.parametrize(("name", "taught"), [("instaparam", False), (GUIDED, True)])
def test_only_the_guided_controller_learns_from_labels_that_earn_no_reward(name, taught):
    def controller_after(labels):
        router = small(name).router
        router.reinforce(router.propose(batch().images), torch.zeros(4), torch.tensor(labels))
        return torch.nn.utils.parameters_to_vector(router.controller.parameters())

    assert torch.equal(controller_after([0, 1, 0, 1]), controller_after([0, 0, 1, 1])) != taught


@pytest.mark.parametrize("name", ["instaparam", "instaparam-single"])
def test_the_published_variants_have_none_of_our_additions(name):
    learner = build_learner(name, "task-incremental", model={"width": 4})
    learner.grow(Layout((2, 2)))
    assert not [key for key in learner.state_dict() if "spread" in key or "statistics" in key]
    assert not learner.graph.statistics()  # group norm, as in the authors' code
    assert (learner.inspect(batch().images, 0)["embedding"] >= 0).all()  # not standardised
    with pytest.raises(InputError, match="information_weight"):
        small(name, information_weight=100)
