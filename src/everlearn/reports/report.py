"""From folders of runs to a table, a document or plots."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from everlearn.core.errors import InputError
from everlearn.core.files import write_text
from everlearn.core.log import warn
from everlearn.reports.comparison import Comparison, compare
from everlearn.reports.latex import to_latex
from everlearn.reports.markdown import to_markdown
from everlearn.reports.paired import choose_baseline
from everlearn.reports.publication import for_publication, former_name, rename
from everlearn.reports.records import records, to_csv
from everlearn.reports.runs import find_runs
from everlearn.reports.summary import print_comparison
from everlearn.reports.tables import ALONG_THE_STREAM, chosen_columns

Folder = str | PathLike[str]

_SYNONYMS = {".htm": ".html", ".markdown": ".md"}
_SUFFIXES = (".html", ".md", ".csv", ".tex", ".pdf", ".svg")


def report(
    *folders: Folder | Iterable[Folder],
    out: Folder | None = None,
    against: str | None = None,
    per_seed: bool = False,
    columns: str | Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    side_by_side: bool = False,
) -> list[dict[str, Any]]:
    """Summarise the finished runs under `folders`, and return one record for each row.

    The extension of `out` chooses what is written: a page (.html), tables (.md, .csv, .tex)
    or plots (.pdf, .svg). The records have the CSV file's columns. `against` names a method or
    a row to give paired differences from. With `per_seed` there is a record for each run.

    `columns` chooses the tables' columns, such as `["acc", "fm"]`. `names` gives rows and data
    sets other names. `side_by_side` joins the tables of several data sets into one.
    """
    if out is not None:
        check_output(Path(out), side_by_side)
    comparison = read_comparison(
        *folders,
        against=against,
        per_seed=per_seed,
        columns=columns,
        names=names,
        side_by_side=side_by_side,
    )
    if out is not None:
        write_report(comparison, Path(out))
    return records(comparison)


def print_report(folders: Folder | Iterable[Folder]) -> None:
    print_comparison(read_comparison(folders))


def read_comparison(
    *folders: Folder | Iterable[Folder],
    against: str | None = None,
    per_seed: bool = False,
    columns: str | Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    side_by_side: bool = False,
) -> Comparison:
    keys = chosen_columns(columns)
    if side_by_side and (against or per_seed):
        raise InputError("A side-by-side table has no room for --against or --per-seed.")
    groups = ([given] if isinstance(given, str | PathLike) else given for given in folders)
    comparison = compare(find_runs([Path(folder) for group in groups for folder in group]))
    for warning in comparison.warnings:
        warn(warning)
    if against is not None:
        choose_baseline(comparison, former_name(comparison, against, names or {}))
    rename(comparison, names or {})
    rows = [row for protocol in comparison.protocols for row in protocol.rows]
    runs = [run for row in rows for run in row.runs]
    for key in keys:
        if key in ALONG_THE_STREAM and all(run.value(key) is None for run in runs):
            setting = "test_then_train" if key == "test_then_train_acc" else "evaluate_every"
            warn(f"No run has {key}, which needs run.{setting}.")
    if "published_acc" in keys and not any(row.published for row in rows):
        warn("No row has published_acc, which comes from a sweep's sweep.published.")
    comparison.side_by_side = side_by_side
    for protocol in comparison.protocols:
        protocol.per_seed, protocol.columns = per_seed, keys
    return comparison


def check_output(out: Path, side_by_side: bool = False) -> str:
    """The format that `out` asks for."""
    suffix = _SYNONYMS.get(out.suffix.lower(), out.suffix.lower())
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as {out / 'report.html'}.")
    if suffix not in _SUFFIXES:
        raise InputError(f"The name {out.name} must end in one of: {', '.join(_SUFFIXES)}.")
    if side_by_side and suffix not in (".md", ".tex"):
        raise InputError(f"A side-by-side table can be written as .md or .tex, not as {suffix}.")
    return suffix


def write_report(comparison: Comparison, out: Path) -> list[Path]:
    """Returns the files written, `out` first."""
    suffix = check_output(out)
    if suffix == ".md":
        write_text(out, to_markdown(for_publication(comparison)))
    elif suffix == ".tex":
        write_text(out, to_latex(for_publication(comparison), out.stem))
    elif suffix == ".csv":
        write_text(out, to_csv(comparison))
    elif suffix == ".html":
        from everlearn.reports.page import to_html  # matplotlib takes a second to load

        write_text(out, to_html(comparison))
    else:
        from everlearn.reports.plots.files import save_plots

        return save_plots(for_publication(comparison), out)
    return [out]
