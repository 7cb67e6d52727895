import os
import subprocess
import sys
from functools import cache, partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from colour_runs import COLOURS, Means, pairs, run
from torch import nn

from everlearn import InputError
from everlearn.experiments.code_digest import code_digest
from everlearn.nn.config import ModelConfig

USES = [
    "class Mine: value = VALUE",
    "weight = VALUE\nclass Mine:\n @torch.no_grad()\n def observe(self): return weight",
    "class Mine: observe = (lambda value: lambda self: value)(VALUE)",
    "class Mine:\n @staticmethod\n def observe(*, value=VALUE): pass",
    "helpers.value = VALUE\nclass Mine:\n def observe(self): return helpers.value",
]
VALUES = [
    lambda n: n,
    lambda n: {"ce": [n]},
    lambda n: {n, "other"},
    lambda n: np.full(2000, n),
    lambda n: torch.tensor(n, dtype=torch.bfloat16),
    lambda n: partial(max, n),
    lambda n: cache(lambda: n),
    lambda n: SimpleNamespace(weight=n),
    lambda n: nn.Dropout(n / 4),
    lambda n: [torch.relu, torch.tanh][n],
]


def digest(code, value):
    names = {"__name__": "mine", "VALUE": value, "torch": torch, "helpers": ModuleType("helpers")}
    exec(code, names)
    return code_digest(names["Mine"])


@pytest.mark.parametrize("code", USES)
def test_every_kind_of_value_counts_however_it_is_reached(code):
    for make in VALUES:
        assert digest(code, make(0)) == digest(code, make(0)) != digest(code, make(1)), make(0)


def test_a_global_that_only_shares_an_attributes_name_does_not_count():
    code = "seed = VALUE\nclass Mine:\n def observe(self): return self.seed"
    assert digest(code, 0) == digest(code, 1)


def test_the_digest_is_the_same_in_every_process():
    script = """
import dataclasses, logging, torch, everlearn
from everlearn.experiments.code_digest import code_digest
@dataclasses.dataclass
class Options:
    names: set
class Mine(everlearn.SgdLearner):
    class Config(everlearn.SgdLearner.Config):
        size: int = 1
    values = [Options(set("abcdef")), object(), logging.getLogger(), torch.nn.LazyLinear(2)]
    values.append(values)
print(code_digest(Mine))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second != b"None\n"


def test_a_log_that_the_method_fills_is_no_edit(tmp_path):
    log = []

    class Logs(Means):
        def observe(self, batch):
            log.append(len(batch))
            return super().observe(batch)

    runs = [run(pairs(COLOURS), tmp_path / out, Logs, scenario__tasks=2) for out in "aba"]
    assert log and len({each["code"] for each in runs}) == 1


class Scaled(nn.Conv2d):
    def __init__(self, weight, scale):
        super().__init__(3, 2, 1, bias=False)
        self.scale = scale
        nn.init.constant_(self.weight, weight)

    def forward(self, images):
        return self.scale * super().forward(images)


def test_modules_with_other_weights_or_attributes_are_other_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    go = partial(run, pairs(COLOURS), method="finetune", scenario__tasks=2)
    for values, folders in [((1, 1), 1), ((1, 1), 1), ((2, 1), 2), ((1, 0), 3)]:
        go(None, model__backbone=Scaled(*values))
        assert len(list(tmp_path.glob("runs/*"))) == folders
    go("out", model__backbone=Scaled(1, 1))
    with pytest.raises(InputError, match="has changed"):
        go("out", model__backbone=Scaled(2, 1))
    # A checkpoint restores no attribute, so it must not open with the other module.
    assert ModelConfig(backbone=Scaled(1, 1)) != ModelConfig(backbone=Scaled(1, 0))
