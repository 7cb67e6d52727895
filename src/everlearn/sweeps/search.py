"""Choosing between a row's candidates, by their scores on validation data."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from everlearn.experiments.results import Results
from everlearn.sweeps.plan import Candidate


def best(candidates: Sequence[Candidate], results: Mapping[str, Results]) -> Candidate | None:
    """The highest mean accuracy; of equals, the first. A failed trial rules a candidate out."""
    scored = []
    for candidate in candidates:
        found = [results.get(trial.folder) for trial in candidate.trials]
        scores: list[Any] = [one["metrics"]["acc"] if one else None for one in found]
        if None not in scores:
            scored.append((fmean(scores), candidate))
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def edge_warnings(winner: Candidate, candidates: Sequence[Candidate]) -> Iterator[str]:
    """Where the winner has the lowest or highest number that was tried."""
    run = winner.runs[0]
    for key, value in run.chosen.items():
        tried = [candidate.runs[0].chosen[key] for candidate in candidates]
        numbers = sorted({one for one in tried if type(one) in (int, float)})
        if len(numbers) < 2 or value not in (numbers[0], numbers[-1]) or value == 0:
            continue
        edge = "lowest" if value == numbers[0] else "highest"
        yield (
            f"{run.label} has the {edge} {key} that was tried, so a better one may lie beyond. "
            "To widen the search, repeat the command with "
            f'--set "sweep.choose.{key}=[MORE,VALUES]".'
        )
