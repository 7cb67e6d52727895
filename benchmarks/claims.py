"""Rewrite the tables of docs/results.md from the runs in benchmarks/results.

python benchmarks/claims.py
"""

import re
import runpy
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

from everlearn.experiments.results import Results, read_results

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs/results.md"
FULL_SCALE = runpy.run_path(str(HERE / "full_scale.py"))["TABLES"]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def full_scale() -> str:
    lines = []
    for title, rows in FULL_SCALE.items():
        lines.append([f"**{title}**", "", "", "", ""])
        for row in rows:
            ours = ["not run", ""]
            if row.file.exists():
                run = read_results(row.file)
                teraflops = run["cost"]["train_flops"] / 1e12
                ours = [f"**{run['metrics']['acc']:.1f}**", f"{teraflops:.3g}"]
            lines.append([row.name, f"{row.published or ''}", *ours, row.protocol])
    return markdown(["Method", "Published", "Ours", "TFLOPs", "Same protocol?"], lines)


def leaderboard(folder: str) -> str:
    by_method: dict[str, list[Results]] = defaultdict(list)
    for file in sorted((HERE / "results" / folder).glob("*/results.json")):
        run = read_results(file)
        by_method[run["spec"]["method"]["name"]].append(run)
    ranked = []
    for name, runs in by_method.items():
        scores, method = [run["metrics"]["acc"] for run in runs], runs[0]["spec"]["method"]
        spread = f" ± {stdev(scores):.1f}" if len(scores) > 1 else ", one seed"
        teraflops = fmean(run["cost"]["train_flops"] for run in runs) / 1e12
        cells = [f"`{name}`", f"{fmean(scores):.1f}{spread}", str(method.get("replay_size", ""))]
        ranked.append((fmean(scores), [*cells, f"{teraflops:.2f}"]))
    rows = [cells for _, cells in sorted(ranked, reverse=True)]
    return markdown(["Method", "ACC", "Replay", "TFLOPs"], rows)


def rewritten(page: str) -> str:
    """Each table follows a comment that names it. Only a blank line ends a table in Markdown."""

    def table(match: re.Match[str]) -> str:
        name = match[2]
        return match[1] + (full_scale() if name == "full-scale" else leaderboard(name)) + "\n"

    return re.sub(r"(<!-- claims.py: (\S+) -->\n\n)(?:\|.*\n)*\n*", table, page)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
