"""What was written against the first release, and what it stored, still works."""

import json
import pkgutil
import tarfile
from pathlib import Path

import pytest

import everlearn

ARCHIVE = Path(__file__).with_name("fixtures") / "stopped-runs-v1.tar.xz"
METHODS = """agem ctn der derpp dualnet er er-ace er-mkd er-ring ewc finetune gem gss hat
independent instaparam instaparam-single joint mer mir mufan ridge rpsnet slda"""
NAMES = """Batch Classifier Dice EverlearnError InputError Layout Learner ReplayLearner SgdLearner
build_learner check_method load_learner register report run sweep core.engine.use_engine
nn.config.ModelConfig nn.multiscale.MultiScale nn.pyramid.Pyramid nn.resnet.ResNet nn.norms.SPN
nn.norms.make_norm nn.norms.swap_batch_norms nn.conv.Conv nn.weights.from_saved_state
kernels.allocator.keep_freed_memory data.cache.load_dataset"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", NAMES.split())
def test_a_documented_name_is_where_it_was(name):
    assert callable(pkgutil.resolve_name(f"everlearn.{name}"))


@pytest.mark.parametrize("method", METHODS.split())
def test_a_stopped_run_goes_on_with_its_old_command_to_the_same_end(method, stopped, monkeypatch):
    monkeypatch.chdir(stopped)
    expected = json.loads(Path("expected.json").read_text())[method]
    everlearn.run(settings=expected["settings"], quiet=True)
    events = Path(expected["folder"], "events.jsonl").read_text().splitlines()
    steps = {event["event"]: event["step"] for event in map(json.loads, events)}
    assert (steps["resume"], steps["finish"]) == (3, 4)
    state = everlearn.load_learner(expected["folder"]).state_dict()
    sums = {key: float(state[key].double().abs().sum()) for key in expected["sums"]}
    assert sums == pytest.approx(expected["sums"], rel=1e-3, abs=1e-3)
