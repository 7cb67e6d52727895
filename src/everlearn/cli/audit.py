import sys
from dataclasses import asdict, astuple, fields
from typing import TYPE_CHECKING, Annotated

from typer import Option

from everlearn.cli.model_options import ModelFile, load
from everlearn.cli.options import AsJson, print_json
from everlearn.core.errors import InputError
from everlearn.core.text import counted

if TYPE_CHECKING:
    from everlearn.classifier.api import Classifier

_LEAST_SHOWN, _MOST_SHOWN = 5, 50


def audit(
    model: ModelFile,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    duplicates: Annotated[
        bool, Option("--duplicates", help="List the groups of near-duplicates instead.")
    ] = False,
) -> None:
    """Rank the taught images that are probably mislabelled, and find near-duplicates."""
    from everlearn.classifier.results import Sample, Suspect
    from everlearn.data.prediction_csv import write_rows

    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    classifier = load(model)
    if as_json and duplicates:
        print_json([[asdict(each) for each in group] for group in classifier.duplicates()])
    elif as_json:
        print_json([asdict(each) for each in classifier.audit()])
    elif as_csv and duplicates:
        groups = enumerate(classifier.duplicates(), 1)
        rows = [(number, *astuple(each)) for number, group in groups for each in group]
        write_rows([("group", *(field.name for field in fields(Sample))), *rows], sys.stdout)
    elif as_csv:
        header = [field.name for field in fields(Suspect)]
        write_rows([header, *map(astuple, classifier.audit())], sys.stdout)
    else:
        if not duplicates:
            _print_suspects(classifier)
        _print_duplicates(classifier, None if duplicates else _LEAST_SHOWN)


def _print_suspects(classifier: "Classifier") -> None:
    from everlearn.reports.terminal import print_table

    suspects = classifier.audit()
    if not suspects:
        print("Checking labels takes two classes, and two images in a class.\n")
        return
    likely = sum(each.score > 0.5 for each in suspects)
    doubt, remedy = "have the wrong label", "Mend one with: everlearn relabel MODEL ID --to CLASS"
    if classifier.info()["inspect"]:
        doubt, remedy = "not be good parts", "Take one out with: everlearn remove MODEL --images ID"
    print(f"Of {counted(len(suspects), 'image')}, {likely:,} may {doubt}.")
    print(f"These are the most doubtful. {remedy}\n")
    rows = [
        (each.id, each.path or "", each.label, each.suggested, f"{each.score:.2f}")
        for each in suspects[: min(max(likely, _LEAST_SHOWN), _MOST_SHOWN)]
    ]
    print_table(("Id", "Image", "Label", "Looks like", "Score"), rows, numbers_from=4)
    print("\n--csv lists them all.\n" if likely > _MOST_SHOWN else "")


def _print_duplicates(classifier: "Classifier", most: int | None) -> None:
    from everlearn.data.items import some
    from everlearn.reports.terminal import print_text

    groups = classifier.duplicates()
    print(f"Found {counted(len(groups), 'group')} of near-duplicates.")
    for group in groups[:most]:
        labels = " and ".join(dict.fromkeys(each.label for each in group))
        names = [each.path or each.id for each in group]
        print_text(f"  {labels}: {some(names, 3 if most else len(names))}")
    if most and len(groups) > most:
        print("--duplicates lists them all.")
