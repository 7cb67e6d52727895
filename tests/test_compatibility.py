"""What the earlier releases stored still opens, and their documented names still import."""

import json
import pkgutil
import tarfile
from pathlib import Path

import pytest

import everlearn
from everlearn.experiments.folder import stored_settings

ARCHIVE = Path(__file__).with_name("fixtures") / "stopped-runs-v1.tar.xz"
METHODS = """agem ctn der derpp dualnet er er-ace er-mkd er-ring ewc finetune gem gss hat
independent instaparam instaparam-single joint mer mir mufan ridge rpsnet slda"""
NAMES = """Batch Classifier EverlearnError InputError Layout Learner ReplayLearner SgdLearner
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
def test_a_stopped_run_goes_on_from_its_folder_to_the_same_end(method, stopped, monkeypatch):
    monkeypatch.chdir(stopped)
    expected = json.loads(Path("expected.json").read_text())[method]
    stored = stored_settings(Path(expected["folder"]))
    # A setting that is missing here would take today's default: add it to migrations.py.
    assert stored.settings({}).keys() >= stored.spec({}).identity().keys()
    everlearn.run(expected["folder"], quiet=True)
    events = Path(expected["folder"], "events.jsonl").read_text().splitlines()
    steps = {event["event"]: event["step"] for event in map(json.loads, events)}
    assert (steps["resume"], steps["finish"]) == (3, 4)
    state = everlearn.load_learner(expected["folder"]).state_dict()
    sums = {key: float(state[key].double().abs().sum()) for key in expected["sums"]}
    assert sums == pytest.approx(expected["sums"], rel=1e-3, abs=1e-3)
