"""A real Ray cluster of two nodes that talks to nothing but the loopback interface."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process
# `ray start` will add a second node only with the address lookup on, so Ray's test helper does it.
_CLUSTER = f"""
import sys
from ray.cluster_utils import Cluster

node = dict(node_ip_address="{LOOPBACK}", num_cpus=1, include_log_monitor=False)
cluster = Cluster()
cluster.add_node(**node, include_dashboard=False, no_monitor=True, dashboard_agent_listen_port=0)
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def keep_ray_local(patch):
    """Returns the module `ray`, set up not to look beyond this machine."""
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        patch.delenv(name)
    # Otherwise Ray swaps 127.0.0.1 for the address of a socket that it opens towards 8.8.8.8.
    patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    patch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # or it reports that statistics are off
    patch.setenv("RAY_AUTH_TOKEN", _TOKEN)
    ray = pytest.importorskip("ray")
    patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # if it was imported
    return ray


@contextmanager
def two_nodes():
    """Yields the cluster's address, and the id of the process that all its others descend from."""
    # The path is short because it holds Unix sockets.
    folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
    with pytest.MonkeyPatch.context() as patch, folder as home:
        keep_ray_local(patch)
        patch.setenv("RAY_TMPDIR", home)
        for patience in ("raylet_start_wait_time_s", "worker_register_timeout_seconds"):
            patch.setenv(f"RAY_{patience}", "600")  # for a machine that is busy with other tests
        # Without this file, Ray asks clouds' metadata servers where it is, statistics on or off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        # Closing its input, as the end of this block or of this process does, stops the cluster.
        with subprocess.Popen(
            [sys.executable, "-c", _CLUSTER],
            env={**os.environ, "HOME": home},
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as owner:
            address = owner.stdout.readline().strip()
            assert address.startswith(f"{LOOPBACK}:")
            yield address, owner.pid


def listening_addresses(owner):
    import psutil  # Ray brings it

    found = set()
    for process in [psutil.Process(), *psutil.Process(owner).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            found |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    return {address.removeprefix("::ffff:") for address in found}
