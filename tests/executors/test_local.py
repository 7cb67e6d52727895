"""Jobs here are local functions, which travel by value, so that no worker imports torch."""

import errno
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.core.errors import InputError
from everlearn.executors.base import LOST, Failure
from everlearn.executors.local import LocalExecutor
from everlearn.executors.resources import share
from everlearn.experiments.stopping import StopRequest


def test_a_worker_does_many_jobs_in_its_own_environment():
    def describe(number):
        print("this must not be taken for an outcome", flush=True)
        return number**2, os.getpid(), os.environ["SLOT"]

    with LocalExecutor([{"SLOT": "a"}, {"SLOT": "b"}]) as executor:
        outcomes = dict(executor.map(describe, range(20)))
    assert [outcomes[number][0] for number in range(20)] == [n**2 for n in range(20)]
    workers = {outcome[1:] for outcome in outcomes.values()}
    assert sorted(slot for _, slot in workers) == ["a", "b"]
    for pid, _ in workers:
        with pytest.raises(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def test_a_lost_job_is_retried_and_one_that_raises_is_not(tmp_path):
    def misbehave(how):
        with (tmp_path / how).open("a") as file:
            file.write("x")
        if how == "always dies" or (how == "dies once" and (tmp_path / how).read_text() == "x"):
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "refuses":
            raise InputError("No such thing.")
        return {"dies once": 1, "works": 2}[how]

    jobs = ["always dies", "dies once", "refuses", "has a bug", "works"]
    with LocalExecutor([{}]) as executor:
        outcomes = dict(executor.map(misbehave, jobs))
    assert [len((tmp_path / how).read_text()) for how in jobs] == [3, 2, 1, 1, 1]
    assert (outcomes[0], outcomes[1], outcomes[4]) == (LOST, 1, 2)
    assert outcomes[2] == Failure("No such thing.")
    assert outcomes[3].message == "KeyError: 'has a bug'" and "misbehave" in outcomes[3].traceback


# A script with no main guard, whose job saves when it is asked to stop.
DRIVER = """
import time
from everlearn.executors.local import LocalExecutor
from everlearn.experiments.stopping import StopRequest

def work(number):
    with StopRequest() as request:
        print("started", number, flush=True)
        while request.signal is None:
            time.sleep(0.01)
        time.sleep(0.3)
        print("saved", number, flush=True)
        request.stop()

try:
    with LocalExecutor([{}]) as executor:
        list(executor.map(work, [0, 1]))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.kill, signal.SIGKILL),
        (os.kill, signal.SIGINT),
        (os.killpg, signal.SIGINT),  # Ctrl-C
        (os.killpg, signal.SIGTERM),  # a scheduler's time limit
    ],
)
def test_workers_save_and_exit_when_the_driver_is_stopped(tmp_path, send, number):
    script = tmp_path / "driver.py"
    script.write_text(
        f"import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler){DRIVER}"
    )
    with subprocess.Popen(
        [sys.executable, script], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as driver:
        assert driver.stderr.readline() == "started 0\n"
        send(driver.pid, number)
        assert driver.stderr.read() == "saved 0\n"  # the pipe ends only when the worker has gone


@pytest.mark.parametrize(
    ("jobs", "gpus", "workers", "threads", "expected"),
    [
        (100, [], None, None, [("1", None)] * 8),
        (2, [], None, None, [("4", None)] * 2),
        (100, [], 3, None, [("2", None)] * 3),
        (100, [], None, 3, [("3", None)] * 2),
        (100, [], None, 16, [("16", None)]),
        (100, ["2", "5"], None, None, [("4", "2"), ("4", "5")]),
        (100, ["2", "5"], 3, None, [("2", "2"), ("2", "5"), ("2", "2")]),
    ],
)
def test_eight_cores_are_shared(monkeypatch, jobs, gpus, workers, threads, expected):
    monkeypatch.delenv("OMP_NUM_THREADS")
    shares = share(jobs, 8, gpus, workers, threads)
    assert [(one["OMP_NUM_THREADS"], one.get("CUDA_VISIBLE_DEVICES")) for one in shares] == expected


def test_omp_num_threads_is_a_ceiling(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [share(jobs, 8, [], None, None)[0]["OMP_NUM_THREADS"] for jobs in (1, 8)] == ["2", "1"]


@given(st.integers(1, 300), st.integers(1, 128), st.integers(0, 8))
def test_the_default_never_oversubscribes(jobs, cores, gpus):
    shares = share(jobs, cores, [str(gpu) for gpu in range(gpus)], None, None)
    assert 0 < sum(int(one["OMP_NUM_THREADS"]) for one in shares) <= cores
    assert not gpus or len({one["CUDA_VISIBLE_DEVICES"] for one in shares}) == len(shares)


def test_a_dead_pipe_as_windows_reports_it_is_a_lost_worker(monkeypatch):
    def dead(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("everlearn.executors.local._Worker.do", dead)
    with LocalExecutor([{}]) as executor:
        assert list(executor.map(abs, [1])) == [(0, LOST)]


def test_a_job_does_not_share_the_pipe_that_the_worker_is_blocked_on():
    with LocalExecutor([{}]) as executor:
        assert list(executor.map(lambda size: os.read(0, size), [1])) == [(0, b"")]


def test_two_kinds_of_signal_at_once_both_wait_for_the_save():
    with StopRequest() as request:
        signal.raise_signal(signal.SIGINT)
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)
    assert request.signal == signal.SIGINT
