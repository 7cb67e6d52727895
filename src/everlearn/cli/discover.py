from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from everlearn.cli.model_options import Device, Fps, ModelFile, Relocation, load
from everlearn.cli.options import AsJson, print_json
from everlearn.core.text import counted


def discover(
    model: ModelFile,
    paths: Annotated[list[str], Argument(metavar="PATH", help="Whatever predict reads.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each group to a new folder in DIR.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Group the familiar images too.")] = False,
    as_json: AsJson = False,
    fps: Fps = None,
    device: Device = "auto",
    assignments: Relocation = None,
) -> None:
    """Group the unknown images of an inbox into likely new classes."""
    from everlearn.data.items import some
    from everlearn.reports.terminal import print_table, print_text

    classifier = load(model, assignments, device)
    groups = classifier.discover(paths, out=out, unknown_only=not every, fps=fps)
    if as_json:
        print_json([asdict(group) for group in groups])
        return
    if not groups:
        print("All the images look like classes that the model knows. --all groups them anyway.")
        return
    rows = [(f"{len(group.paths):,}", some(group.paths, 3)) for group in groups]
    print_table(("Images", "Most typical"), rows)
    print()
    if out is None:
        print(f"Found {counted(len(groups), 'group')}. --out DIR copies each to a folder.")
    else:
        print_text(
            f"Copied {counted(len(groups), 'group')} to {out}. Name each folder after its class, "
            "remove what does not belong, and teach them with learn."
        )
