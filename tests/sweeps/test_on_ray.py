import json

import pytest
import torch
from ray_cluster import LOOPBACK, free_port, keep_ray_local, listening_addresses, two_nodes
from small_sweeps import numbers, register_fragile, sweep_file

import everlearn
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


@pytest.mark.parametrize("address", ["closed", "local", "", f"{LOOPBACK}:port"])
def test_a_wrong_address_is_refused_without_starting_a_cluster(address, monkeypatch):
    ray = keep_ray_local(monkeypatch)
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("Ray was asked to connect"))
    address = f"{LOOPBACK}:{free_port()}" if address == "closed" else address
    with pytest.raises(everlearn.InputError, match="ray start --head"), RayExecutor(address):
        pass
