import pytest
import torch
from torch import nn

from everlearn import InputError
from everlearn.experiments.checkpoints import Checkpoints

NOTES = {"spec": {}, "tasks": []}


@pytest.fixture
def model():
    model = nn.ModuleDict({name: nn.Linear(8, 8) for name in ("teacher", "head")})
    model["backbone"] = nn.Linear(1500, 1500).requires_grad_(False)
    model["teacher"].requires_grad_(False)
    return model


def holds(folder, model):
    state = Checkpoints(folder).load()[0]
    wanted = model.state_dict()
    return state.keys() == wanted.keys() and all(torch.equal(state[k], wanted[k]) for k in state)


def test_frozen_weights_are_written_once_and_the_last_checkpoint_is_whole(tmp_path, model):
    Checkpoints(tmp_path).save(model, NOTES)
    resumed = Checkpoints(tmp_path)
    resumed.load()
    written = resumed.frozen_file.stat()
    model["teacher"].weight.data += 1
    resumed.save(model, NOTES)
    assert resumed.file.stat().st_size < 5000
    assert resumed.frozen_file.stat().st_ino == written.st_ino
    assert holds(tmp_path, model)
    resumed.save(model, NOTES, whole=True)
    assert not resumed.frozen_file.exists()
    assert holds(tmp_path, model)


def test_missing_or_foreign_frozen_weights_are_named(tmp_path, model):
    Checkpoints(tmp_path / "a").save(model, NOTES)
    model["backbone"].bias.data += 1
    Checkpoints(tmp_path / "b").save(model, NOTES)
    (tmp_path / "b/frozen.safetensors").replace(tmp_path / "a/frozen.safetensors")
    for name, message in {"a": "of another run", "b": "frozen.safetensors"}.items():
        with pytest.raises(InputError, match=message):
            Checkpoints(tmp_path / name).load()
