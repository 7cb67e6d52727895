import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from everlearn.core import flops
from everlearn.core.layout import Layout
from everlearn.core.seeding import RandomStream, seeded
from everlearn.core.state import append, pad_to
from everlearn.core.text import printable, spreadsheet_text


def roll(dice):
    return torch.rand(3, generator=dice.roll())


def test_dice_depend_on_seed_purpose_and_count_only():
    dice, twin = RandomStream(0, "replay"), RandomStream(0, "replay")
    first, second = roll(dice), roll(dice)
    assert not torch.equal(first, second)
    assert not torch.equal(first, roll(RandomStream(1, "replay")))
    assert not torch.equal(first, roll(RandomStream(0, "augment")))
    twin.load_state_dict(dice.state_dict())
    assert torch.equal(roll(dice), roll(twin))


def test_seeded_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    with seeded(0, "a"):
        first = torch.rand(2)
    with seeded(0, "a"):
        assert torch.equal(first, torch.rand(2))
    assert torch.equal(before, torch.get_rng_state())


def test_a_parameter_grows_while_an_old_graph_is_alive():
    weight = nn.Parameter(torch.ones(2))
    old_loss = weight.sum()
    append(weight, torch.tensor([5.0]))
    (weight**2).sum().backward()
    assert weight.grad.tolist() == [2, 2, 10]
    assert old_loss.item() == 2


def test_pad_to_keeps_old_entries():
    table = torch.ones(1, 2)
    pad_to(table, 2, 3)
    assert table.tolist() == [[1, 1, 0], [0, 0, 0]]


@given(st.lists(st.integers(0, 5), max_size=6))
def test_each_class_lies_in_its_tasks_outputs(sizes):
    layout = Layout(tuple(sizes))
    owners = layout.task_of_class()
    assert len(owners) == layout.classes
    assert all(owners[layout.outputs(task)] == [task] * size for task, size in enumerate(sizes))


def test_a_backward_pass_costs_twice_the_forward():
    with flops.counting() as tally:
        output = torch.ones(1, requires_grad=True) * 2
        flops.count(10, output)
        assert tally.flops == 10
        output.sum().backward()
    assert tally.flops == 30


def test_users_text_stays_text():
    assert printable("\x1b[31mひまわり\n") == r"\x1b[31mひまわり\n"
    assert [spreadsheet_text(cell) for cell in ("=1+1", "a=b")] == ["'=1+1", "a=b"]
