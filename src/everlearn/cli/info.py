from everlearn.cli.model_options import ModelFile, classifier_type, print_outcome
from everlearn.cli.options import AsJson, print_json


def info(model: ModelFile, as_json: AsJson = False) -> None:
    """Show a model's method, encoder and classes."""
    from everlearn.reports.terminal import print_table

    classifier = classifier_type().load(model, device="cpu")
    facts = classifier.info()
    if as_json:
        print_json(facts)
        return
    settings = facts["settings"]
    method = facts["method"] + (" (fixed size)" if settings["classifier.fixed_size"] else "")
    reads = f"{facts['encoder'] or 'no encoder'} at {settings['data.size']} px"
    print_outcome(f"Method {method}, with {reads}.", model, classifier)
    print()
    rows = [(name, f"{count:,}") for name, count in sorted(facts["classes"].items())]
    print_table(("Class", "Images"), rows, numbers_from=1)
