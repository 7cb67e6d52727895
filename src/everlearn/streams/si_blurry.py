"""Si-Blurry (Moon et al., 2023): tasks of random sizes, whose classes spill into one another."""

from collections.abc import Sequence

import numpy as np

from everlearn.streams.config import ScenarioConfig


def si_blurry(
    rows_of_class: Sequence[np.ndarray],
    tasks: int,
    scenario: ScenarioConfig,
    random: np.random.Generator,
) -> list[np.ndarray]:
    """Each task's rows, in the order that they arrive. The first classes are the disjoint ones."""

    def cut(total: int) -> np.ndarray:
        """Random sizes that add up to `total`. Some may be 0."""
        return np.diff([0, *np.sort(random.integers(max(total, 1), size=tasks - 1)), total])

    disjoint = int(len(rows_of_class) * scenario.disjoint + 1e-9)
    groups = (disjoint, len(rows_of_class) - disjoint)
    home = np.concatenate([np.repeat(np.arange(tasks), cut(size)) for size in groups])
    for task in np.setdiff1d(np.arange(tasks), home):  # no task may be empty
        home[np.argmax(home == np.bincount(home).argmax())] = task
    rows = np.concatenate(rows_of_class)
    sizes = [len(own) for own in rows_of_class]
    task_of_row = np.repeat(home, sizes)
    blurry = np.repeat(np.arange(len(sizes)) >= disjoint, sizes)

    shares = cut(int(scenario.blur * blurry.sum() + 1e-9))
    given = []
    for task, share in enumerate(shares):
        own = task_of_row == task
        given.append(random.permutation(np.flatnonzero(own & blurry))[: min(share, own.sum() - 1)])
    pool = random.permutation(np.concatenate(given))
    task_of_row[pool] = np.repeat(np.arange(tasks), shares)[: len(pool)]
    return [random.permutation(rows[task_of_row == task]) for task in range(tasks)]
