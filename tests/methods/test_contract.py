"""Every registered method, in every scenario that it declares."""

import tomllib
from pathlib import Path

import pytest

from everlearn.methods.registry import get_method, method_names
from everlearn.testing.contract import check_method

# Sizes that keep the suite quick. No check is skipped for any method.
SMALL = tomllib.loads(Path(__file__).with_name("contract_sizes.toml").read_text())
CASES = [(name, scenario) for name in method_names() for scenario in get_method(name).scenarios]


@pytest.mark.parametrize(("name", "scenario"), CASES)
def test_contract(name, scenario):
    check_method(get_method(name), scenario, **SMALL.get(name, {}))
