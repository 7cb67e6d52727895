"""The example that brings everything of its own."""

import runpy
from pathlib import Path

import pytest
import torch

import everlearn

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_experiment.py"


def test_it_resumes_bit_for_bit_trains_its_own_module_and_stands_beside_er(tmp_path):
    example, decoders = runpy.run_path(str(EXAMPLE)), []

    def stop(event):
        decoders.append(event.learner.decoder.weight.clone())
        if event.step == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        example["run"](example["Redraw"], 0, tmp_path / "stopped", stop)
    results = example["run"](example["Redraw"], 0, tmp_path / "stopped")
    example["main"](tmp_path / "whole", seeds=1)
    folders = (tmp_path / "stopped", tmp_path / "whole/redraw-0")
    resumed, whole = (everlearn.load_learner(folder).state_dict() for folder in folders)
    assert resumed.keys() == whole.keys()
    assert all(torch.equal(resumed[key], whole[key]) for key in whole)
    assert not torch.equal(decoders[0], decoders[-1])

    rows = {row["label"]: row for row in everlearn.report(tmp_path / "whole")}
    assert rows.keys() == {"redraw", "er"}
    assert all(row["acc"] > 60 and row["stored_images"] == 100 for row in rows.values())
    assert rows["redraw"]["encoder"] is None  # nothing was pre-trained
    passes = 2 * (600 + 600)  # two updates, each with as many replayed images as new ones
    layers = 2 * (3 * 16 * 9 * 64 + 256 * 64 + 64 * 192)
    assert results["cost"]["train_flops"] == pytest.approx(3 * passes * layers, rel=0.03)
