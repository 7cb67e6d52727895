from everlearn.cli.inspection import print_thresholds
from everlearn.cli.model_options import AnyModelFile, load_any, print_outcome
from everlearn.cli.options import AsJson, print_json
from everlearn.core.text import counted


def info(model: AnyModelFile, as_json: AsJson = False) -> None:
    """Show a model's method, encoder, views and classes."""
    from everlearn.reports.terminal import print_table

    classifier = load_any(model)
    facts = classifier.info()
    if as_json:
        print_json(facts)
        return
    if "method" not in facts:  # an export of version 1 knows only the names
        print_table(("Class",), [(name,) for name in sorted(facts["classes"])])
        return
    settings = facts["settings"]
    method = facts["method"] + (" (fixed size)" if settings["classifier.fixed_size"] else "")
    reads = f"{facts['encoder'] or 'no encoder'} at {settings['data.size']} px"
    if facts["fast"]:
        reads += ", in int8"
    print_outcome(f"Method {method}, with {reads}.", model, classifier)
    if len(facts["views"]) > 1:
        print(
            "Views:", ", ".join(f"{name} {weight:.0%}" for name, weight in facts["views"].items())
        )
    if crop := settings["data.crop"]:
        print("Crop (left, top, right, bottom):", ", ".join(f"{edge:g}" for edge in crop))
    if precision := facts["precision"]:
        print(
            f"Tuned for a precision of {100 * precision:g}%: an answer needs a confidence of "
            f"{facts['confidence_threshold']:.1%}."
        )
        if facts.get("tuned_before_changes"):
            print("The model has changed, and that precision may no longer hold. Tune it again.")
    if removed := facts.get("removed"):
        print(
            f"It also holds {counted(removed, 'removed image')}, for 30 days. "
            "See restore, or erase them with forget --removed."
        )
    print()
    if facts.get("inspect"):
        print_thresholds(facts["classes"], facts["thresholds"])
        return
    rows = [(name, f"{count:,}") for name, count in sorted(facts["classes"].items())]
    print_table(("Class", "Images"), rows, numbers_from=1)
