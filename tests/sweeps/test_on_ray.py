import json
from pathlib import Path

import pytest
import torch
from ray_cluster import LOOPBACK, free_port, keep_ray_local, listening_addresses, two_nodes
from small_sweeps import numbers, register_fragile, sweep_file
from teaching import answers, pairs, tiny, write_photos
from tiny_dinov2 import tiny_settings, write_weights

import everlearn
from everlearn.classifier.embedding import Embedder
from everlearn.cli import main
from everlearn.data.items import FileItem
from everlearn.executors.cluster import RayExecutor

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as started:
        yield started


def resumed_steps(folder):
    events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    return [event["step"] for event in events if event["event"] == "resume"]


def test_ray_and_local_workers_survive_a_kill_and_agree(cluster, tmp_path, monkeypatch):
    address, _ = cluster
    monkeypatch.chdir(tmp_path)  # so that the folders are relative paths
    victim = tmp_path / "victim"
    register_fragile(monkeypatch, victim)
    file = sweep_file(tmp_path, 'methods = ["fragile", "finetune"]\nseeds = 2')
    unbroken = everlearn.run(file, method="er-ring", out="unbroken", quiet=True)

    found = {}
    for out, where in (("ray", {"ray": address}), ("local", {"workers": 1})):
        victim.touch()
        done = everlearn.sweep(file, out=out, settings={"run.checkpoint_seconds": 0}, **where)
        assert not victim.exists()
        assert [run["status"] for run in done.runs] == ["finished"] * 4
        assert {run["results"]["environment"]["threads"] for run in done.runs} == {1}
        assert resumed_steps(done.folder / "fragile-seed0") == [3]
        found[out] = {run["folder"]: numbers(run["results"]) for run in done.runs}

    assert found["ray"] == found["local"]
    assert found["ray"]["fragile-seed0"] == numbers(unbroken)
    for folder in found["ray"]:
        states = (everlearn.load_learner(f"{out}/{folder}").state_dict() for out in found)
        torch.testing.assert_close(*states, rtol=0, atol=0)


def test_learning_on_ray_equals_learning_here(cluster, tmp_path, monkeypatch, caplog):
    weights = write_weights(tmp_path / "weights.safetensors")
    photos = write_photos(tmp_path / "photos", "red", "green", "blue", numbers=range(50))
    whole = (photos / "red" / "shot0.png").read_bytes()
    (photos / "red" / "cut.png").write_bytes(whole[:200])
    here = tiny(weights)
    assert here.learn(photos).added == 150

    # The driver is told that one photo has other bytes than the workers will find in it.
    odd, encoded_here = str(photos / "blue" / "shot7.png"), []
    content, forward = FileItem.content, Embedder.__call__
    kept = Path(odd).read_bytes()
    Path(odd).write_bytes(whole)
    monkeypatch.setattr(FileItem, "content", lambda it: kept if it.name == odd else content(it))
    monkeypatch.setattr(
        Embedder, "__call__", lambda self, x: encoded_here.append(len(x)) or forward(self, x)
    )
    settings = [f"--set={key}={value}" for key, value in tiny_settings(weights).items()]
    with pytest.raises(SystemExit, match="0"):
        main(["learn", f"{tmp_path}/ray.everlearn", str(photos), "--ray", cluster[0], *settings])
    assert encoded_here == [1]
    assert "could not read 1 of the images" in caplog.text

    on_ray = everlearn.Classifier.load(tmp_path / "ray.everlearn")
    assert {each.id for each in on_ray.samples()} == {each.id for each in here.samples()}
    info = here.info()  # other batches round a few embeddings differently
    assert on_ray.info() == info | {"views": pytest.approx(info["views"], abs=1e-5)}
    assert answers(on_ray) == pytest.approx(answers(here), abs=1e-3)


def test_a_trained_method_cannot_learn_on_ray():
    classifier = everlearn.Classifier("er", settings={"model.width": 2})
    with pytest.raises(everlearn.InputError, match="slda or ridge"):
        classifier.learn(pairs("red"), ray="")


def test_the_cluster_has_two_nodes_and_listens_only_on_loopback(cluster):
    import ray

    address, owner = cluster
    with RayExecutor(address) as executor:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == [LOOPBACK] * 2
        assert executor.slots == 2
        assert listening_addresses(owner) == {LOOPBACK}
        outcomes = dict(executor.map(lambda number: 6 // number, [3, 0, 2]))
        assert (outcomes[0], outcomes[2]) == (2, 3)
        assert outcomes[1].message.startswith("ZeroDivisionError")
        refused = pytest.raises(everlearn.InputError, match="largest Ray node has 1")
        with refused, RayExecutor(address, threads=2) as greedy:
            next(greedy.map(abs, [1]))
        assert ray.is_initialized()  # the inner executor only borrowed the connection
    assert not ray.is_initialized()


def test_under_uv_run_the_working_folder_is_not_uploaded(cluster, tmp_path, monkeypatch):
    import ray

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    hook = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hook}._get_uv_run_cmdline", lambda: ["uv", "run", "everlearn"])
    with RayExecutor(cluster[0]):
        assert "working_dir" not in ray.get_runtime_context().runtime_env


@pytest.mark.parametrize("address", ["closed", "local", "", f"{LOOPBACK}:port"])
def test_a_wrong_address_is_refused_without_starting_a_cluster(address, monkeypatch):
    ray = keep_ray_local(monkeypatch)
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was asked to connect"))
    address = f"{LOOPBACK}:{free_port()}" if address == "closed" else address
    with pytest.raises(everlearn.InputError, match="ray start --head"), RayExecutor(address):
        pass
