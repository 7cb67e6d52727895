"""Test the papers' claims on the runs in benchmarks/results, and print the tables of the docs.

    python benchmarks/claims.py

Each comparison is a two-sided paired t-test over seeds, at the 5% level.
"""

import json
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_rel

RESULTS = Path(__file__).with_name("results")
LEVEL = 0.05
LAPTOP, PARTS, CIFAR10 = "laptop-shuffled", "laptop-ablation", "laptop-cifar10"
BLURRY = "laptop-blurry"

# The claim, its metric, the folder, the row that should be better, and its rival.
MUFAN = [
    ("It beats GEM †", "acc", LAPTOP, "mufan", "gem"),
    ("It beats A-GEM †", "acc", LAPTOP, "mufan", "agem"),
    ("It beats ER-Ring †", "acc", LAPTOP, "mufan", "er-ring"),
    ("It beats CTN †", "acc", LAPTOP, "mufan", "ctn"),
    ("It beats DualNet †", "acc", LAPTOP, "mufan", "dualnet"),
    ("It learns each task better than DualNet †", "la", LAPTOP, "mufan", "dualnet"),
    ("It forgets less than DualNet †", "fm", LAPTOP, "mufan", "dualnet"),
    ("Multi-scale features raise LA †", "la", PARTS, "MF", "Baseline"),
    ("SPN raises LA", "la", PARTS, "SPN", "Baseline"),
    ("SPN raises LA without the max-pool", "la", "laptop-spn", "SPN", "Baseline"),
    ("The structure-wise loss lowers FM", "fm", PARTS, "CSD", "Baseline"),
    ("Augmentation raises ACC", "acc", PARTS, "DA", "Baseline"),
    ("All four parts beat multi-scale features alone", "acc", PARTS, "MuFAN", "MF"),
    ("Task-free, it beats ER †", "acc", "laptop-task-free", "MuFAN-S=5", "ER"),
    ("Task-free, it beats DualNet †", "acc", "laptop-task-free", "MuFAN-S=5", "DualNet"),
    ("Task-free, it beats DER++ †", "acc", "laptop-task-free", "MuFAN-S=5", "DER++"),
    ("Offline training has a higher LA than online", "la", "laptop-offline", "Offline", "Online"),
    ("Online training forgets less than offline", "fm", "laptop-offline", "Online", "Offline"),
]
INSTAPARAM = [
    ("It beats EWC", "acc", CIFAR10, "InstAParam", "EWC"),
    ("It beats HAT", "acc", CIFAR10, "InstAParam", "HAT"),
    ("It beats A-GEM", "acc", CIFAR10, "InstAParam", "A-GEM"),
    ("It beats RPSnet", "acc", CIFAR10, "InstAParam", "RPSnet"),
    ("It beats GSS with 1,000 images", "acc", CIFAR10, "InstAParam", "GSS-Greedy"),
    ("It beats GSS with 100 images", "acc", CIFAR10, "InstAParam", "GSS-with-100-images"),
    ("It beats a separate network for each task", "acc", CIFAR10, "InstAParam", "Independent"),
    ("It forgets less than EWC", "fm", CIFAR10, "InstAParam", "EWC"),
    ("It beats its single variant", "acc", CIFAR10, "InstAParam", "InstAParam-single"),
    ("It beats a random path for each image", "acc", CIFAR10, "InstAParam", "Random-paths"),
    ("It beats a random path for each task", "acc", CIFAR10, "InstAParam", "A-random-path-a-task"),
    ("Exploration raises ACC", "acc", CIFAR10, "InstAParam", "No-exploration"),
    ("With blurry boundaries, it beats EWC", "acc", BLURRY, "InstAParam", "EWC"),
    ("With blurry boundaries, it beats HAT", "acc", BLURRY, "InstAParam", "HAT"),
    ("With blurry boundaries, it beats A-GEM", "acc", BLURRY, "InstAParam", "A-GEM"),
    ("With blurry boundaries, it beats GSS", "acc", BLURRY, "InstAParam", "GSS-Greedy"),
]


def scores(folder, row, metric):
    """The row's metric by seed."""
    files = (RESULTS / folder).glob(f"{row}-seed*/results.json")
    runs = [json.loads(file.read_bytes()) for file in files]
    return {run["spec"]["run"]["seed"]: run["metrics"][metric] for run in runs}


def line(claim, metric, folder, row, rival):
    ours, theirs = scores(folder, row, metric), scores(folder, rival, metric)
    seeds = sorted(ours.keys() & theirs.keys())
    if len(seeds) < 2:
        raise SystemExit(f"{folder} has fewer than two seeds of both {row} and {rival}.")
    first, second = ([values[seed] for seed in seeds] for values in (ours, theirs))
    test, difference = ttest_rel(first, second), fmean(first) - fmean(second)
    better = difference < 0 if metric == "fm" else difference > 0
    verdict = "Not settled"
    if test.pvalue < LEVEL:
        verdict = "Held" if better else "Did not hold"
    low, high = test.confidence_interval(1 - LEVEL)
    cells = [
        metric.upper(),
        f"{difference:+z.1f}",
        f"{low:+z.1f} to {high:+z.1f}",
        f"{test.pvalue:.3f}",
    ]
    return f"| {claim} | {' | '.join(cells).replace('-', '−')} | {verdict} |"


def table(paper, claims):
    header = f"| {paper}'s claim | Metric | Difference | 95% interval | p | Verdict |"
    return "\n".join([header, "| --- " * 6 + "|", *(line(*claim) for claim in claims)])


def tables():
    return [table("MuFAN", MUFAN), table("InstAParam", INSTAPARAM)]


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
