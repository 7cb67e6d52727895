"""Every registered method, in every scenario that it declares. `make contract` tries five seeds."""

import os

import pytest
from method_sizes import sizes

from everlearn.methods.registry import get_method, method_names
from everlearn.testing.contract import check_method

SEEDS = int(os.environ.get("EVERLEARN_CONTRACT_SEEDS", "1"))
# These take much longer than the others. For example, ER-MKD's teacher averages over 100 steps,
# and GDumb trains a new network for every check.
SLOW = {"er-mkd", "gdumb", "icarl", "mose", "scr"} if SEEDS == 1 else set()
CASES = [
    (name, scenario)
    for name in method_names()
    for scenario in (["class-incremental"] if name in SLOW else get_method(name).scenarios)
]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(("name", "scenario"), CASES)
def test_contract(name, scenario, seed):
    check_method(get_method(name), scenario, batches=4, seed=seed, **sizes(name))
