"""A run whose folder is not kept, for the scripts that search for the cause of a gap."""

import tempfile
from typing import Any

import everlearn
from everlearn.experiments.results import Results


def trial(
    preset: str,
    data: str,
    settings: dict[str, Any],
    method: str | type[everlearn.Learner] | None = None,
) -> Results:
    with tempfile.TemporaryDirectory() as out:
        return everlearn.run(
            preset, method=method, data=data, settings=settings, out=out, quiet=True
        )
