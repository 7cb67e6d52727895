from typing import Annotated

from typer import Argument

from everlearn.cli.options import AsJson, print_json


def presets(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None, as_json: AsJson = False
) -> None:
    """List the presets, or print one as a TOML file to edit."""
    from everlearn.experiments.catalogue import describe_preset
    from everlearn.experiments.settings_file import preset_names, preset_path
    from everlearn.reports.terminal import print_table

    described = [describe_preset(preset) for preset in ([name] if name else preset_names())]
    if as_json:
        print_json(described)
    elif name is None:
        print_table(
            ["Preset", "Protocol"], [[one["name"], one["description"]] for one in described]
        )
    else:
        print(preset_path(name).read_text(encoding="utf-8"), end="")
