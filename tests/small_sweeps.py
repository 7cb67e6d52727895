"""Sweeps of runs that take a fraction of a second."""

import os
import signal

from everlearn.executors.base import attempt
from everlearn.methods import registry
from everlearn.methods.er_ring import ErRing

TINY = """
[data]
source = "digits"
classes = 4
train_per_class = 10
test_per_class = 20

[scenario]
tasks = 2

[model]
width = 2

[run]
threads = 1
device = "cpu"
"""


def sweep_file(folder, table, name="tiny.toml"):
    path = folder / name
    path.write_text(f"{TINY}\n[sweep]\n{table}", encoding="utf-8")
    return path


def numbers(results):
    return results["curve"], results["metrics"], results["cost"]["train_flops"]


def register_fragile(patch, victim):
    """`fragile` is ER-Ring, but SIGKILLs its process in the last batch if `victim` exists.

    The class is local, so that it reaches workers as one from a notebook would.
    """

    class Fragile(ErRing):
        name = "fragile"

        def observe(self, batch):
            if batch.task == 1 and batch.progress == 1 and self.setup.seed == 0 and victim.exists():
                victim.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().observe(batch)

    patch.setitem(registry._methods, "fragile", Fragile)


class Inline:
    def __init__(self):
        self.done, self.change = [], lambda job: job

    def map(self, function, jobs):
        for number, job in enumerate(jobs):
            self.done.append(job.folder.name)
            yield number, attempt(function, self.change(job))
