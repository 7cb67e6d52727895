"""What the commands print for an inspecting model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from everlearn.core.text import counted

if TYPE_CHECKING:
    from everlearn.classifier.results import Inspection, InspectionReport, RejectRate


def verdict(answer: "Inspection") -> str:
    if not answer.defective:
        return f"good, anomaly {answer.anomaly:.2f}"
    places = [",".join(f"{edge:.2f}" for edge in spot.box) for spot in answer.spots]
    more = f" and {len(places) - 2} more" if len(places) > 2 else ""
    return f"DEFECTIVE, anomaly {answer.anomaly:.2f}, at {' and '.join(places[:2])}{more}"


def print_thresholds(classes: Mapping[str, int], thresholds: Mapping[str, Any]) -> None:
    from everlearn.reports.terminal import print_table

    rows = [
        (
            name,
            f"{classes[name]:,}",
            f"{100 * each['false_rejects']:.2g}%",
            "" if each["enough_images"] else "too few different images",
        )
        for name, each in sorted(thresholds.items())
    ]
    print_table(("Product", "Good images", "False rejects aimed at", ""), rows, numbers_from=1)


def print_report(report: "InspectionReport", mistakes: bool) -> None:
    from everlearn.reports.terminal import print_table

    scores = [*report.products.items()]
    if len(scores) > 1:
        scores.append(("All", report))
    rows = [
        (
            name,
            f"{each.good:,}",
            f"{each.defective:,}",
            *map(_percent, (each.auroc, each.caught, each.false_rejects, each.located)),
        )
        for name, each in scores
    ]
    header = ("Product", "Good", "Defective", "AUROC", "Caught", "False rejects", "Located")
    print_table(header, rows, numbers_from=1)
    if not report.defective:
        print("\nTo see how many defects are caught, give a folder with good/ and defect/ in it.")
    if mistakes and report.mistakes:
        print()
        wrong = [
            (e.path or "", e.label, "missed" if e.defective else "rejected", f"{e.anomaly:.2f}")
            for e in report.mistakes
        ]
        print_table(("Image", "Product", "Mistake", "Anomaly"), wrong, numbers_from=3)


def print_rates(rates: "list[RejectRate]", stored: bool) -> None:
    from everlearn.reports.terminal import print_text

    for each in rates:
        text = f"{each.label}: aims to reject {100 * each.false_rejects:.2g}% of good parts"
        if each.defects:
            text += f", which catches {each.caught:,} of {counted(each.defects, 'example')}"
        print_text(f"{text}.")
    if not stored:
        print("Nothing was stored.")


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}%"
