import json
from typing import Annotated

from typer import Argument

from everlearn.cli.options import AsJson, print_json


def methods(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None, as_json: AsJson = False
) -> None:
    """List the methods, or show the settings of one, which may be FILE.py:CLASS."""
    from everlearn.experiments.catalogue import describe_method
    from everlearn.experiments.own_methods import method_name
    from everlearn.methods.registry import method_names
    from everlearn.reports.terminal import print_table

    name = method_name(name) if name else None
    described = [describe_method(method) for method in ([name] if name else method_names())]
    if as_json:
        print_json(described)
    elif name is None:
        print_table(["Method", "Idea"], [[one["name"], one["description"]] for one in described])
    else:
        method = described[0]
        print(f"{name}: {method['description']}\nScenarios: {', '.join(method['scenarios'])}\n")
        rows = [
            [key, json.dumps(setting["default"]).replace("null", "none"), setting["description"]]
            for key, setting in method["settings"].items()
        ]
        print_table(["Setting", "Default", "Meaning"], rows)
