"""Rewrite the catalogue at the end of methods.md, from the methods and `methods/papers.toml`.

python docs/catalogue.py
"""

from pathlib import Path

from everlearn.core.layout import SCENARIOS, WITH_BOUNDARIES, WITH_TASK_AT_TEST
from everlearn.experiments.catalogue import describe_method
from everlearn.methods.papers import references
from everlearn.methods.registry import get_method

PAGE = Path(__file__).with_name("methods.md")
START = "<!-- Written by catalogue.py -->\n"
NEEDS = {
    frozenset(SCENARIOS): "",
    frozenset(WITH_BOUNDARIES): " *Boundaries.*",
    frozenset(WITH_TASK_AT_TEST): " *Task at test.*",
    frozenset(WITH_BOUNDARIES) - {"blurry"}: " *Sharp boundaries.*",
}


def catalogue() -> str:
    lines, first_with = [], {}
    for name, reference in references().items():
        method = get_method(name)
        source = f" ({reference.source})" if reference.source else ""
        idea = describe_method(name)["description"] + NEEDS[frozenset(method.scenarios)]
        lines.append(f"- **`{name}`**, `{method.__name__}`{source}. {idea}")
        for sentence in reference.departures:
            first = first_with.setdefault(sentence, name)
            lines.append(f"  - {sentence}" if first == name else f"  - As `{first}`.")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    prose = PAGE.read_text(encoding="utf-8").partition(START)[0]
    PAGE.write_text(prose + START + catalogue(), encoding="utf-8")
