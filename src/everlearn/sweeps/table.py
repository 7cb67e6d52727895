"""The `[sweep]` table of a preset or a file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from everlearn.core.errors import InputError, unknown_name
from everlearn.core.settings import Settings, flatten

MOST_RUNS = 10_000

Grid = dict[str, list[Any]]


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _seeds(value: Any) -> Any:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool):
        if not 1 <= value <= MOST_RUNS:
            raise ValueError(f"give a count from 1 to {MOST_RUNS}, or a list such as [0, 7]")
        return range(value)
    return _names(value)


def _figure(value: Any) -> Any:
    values = value if isinstance(value, list) else [value]
    return [*values, None] if len(values) == 1 else values


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise ValueError("the list is empty")
    return tuple(dict.fromkeys(values))


Names = Annotated[tuple[str, ...], BeforeValidator(_names), AfterValidator(_distinct)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Seeds = Annotated[tuple[Seed, ...], BeforeValidator(_seeds), AfterValidator(_distinct)]
Figure = Annotated[tuple[float, float | None], BeforeValidator(_figure)]
Measure = Literal["acc", "fm", "la", "parameters", "flops_per_update", "memory_bytes"]


class SweepTable(Settings):
    methods: Names = ()
    """A row for each of these methods."""
    rows: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """More rows by name, each with its own settings."""
    only: Names = ()
    """Run only the rows with these names."""
    seeds: Seeds = ()
    """How many seeds, counting from 0, or a list of them. Unset: `run.seed`."""
    grid: dict[str, Any] = Field(default_factory=dict)
    """Settings with lists of values. Every row runs with every combination."""
    choose: dict[str, Any] = Field(default_factory=dict)
    """Settings with lists of values. Every row runs with its best on validation data."""
    choose_seeds: Seeds = (0,)
    """The seeds of the runs that choose."""
    validation: float = Field(0.1, gt=0, lt=1)
    """Share of the training images that those runs are scored on."""
    paper: str | None = None
    """The preset whose rows have the paper's settings and figures."""
    source: str | None = None
    """Where the published figures come from."""
    published: dict[str, dict[Measure, Figure]] = Field(default_factory=dict)
    """Figures by row, each a mean or a mean and a standard deviation."""
    departures: tuple[str, ...] = ()
    """Differences from the paper that no setting shows."""

    @classmethod
    def read(cls, table: Mapping[str, Any], overrides: Mapping[str, Any]) -> Self:
        """`overrides` has dotted keys, such as `seeds` or `grid.method.lr`."""
        values = dict(table)
        grids = flatten({name: values.pop(name, {}) for name in ("grid", "choose")})
        for key, value in (grids | dict(overrides)).items():
            name, _, setting = key.partition(".")
            if name in ("grid", "choose") and setting:
                values.setdefault(name, {})[setting] = value
            else:
                values[key] = value
        # Rows and seeds may also be written like any other axis.
        for setting, name in (("method.name", "methods"), ("run.seed", "seeds")):
            if isinstance(values.get("grid"), dict) and setting in values["grid"]:
                if name in values and name not in overrides:
                    raise InputError(f"Give sweep.{name} or sweep.grid.{setting}, not both.")
                values.setdefault(name, as_grid({setting: values["grid"].pop(setting)})[setting])
        for key in values:
            if key.partition(".")[0] in ("data", "scenario", "model", "method", "budget", "run"):
                raise InputError(
                    f"[sweep] has no {key!r}. List methods in sweep.methods, and a setting's "
                    "values in sweep.grid, such as sweep.grid.method.lr = [0.01, 0.1]."
                )
        parsed = cls.parse(values, "sweep")
        # Values that the caller gives also replace a row's own.
        given = {key: value for key, value in overrides.items() if key.startswith("choose.")}
        rows = {
            name: {key: given.get(key, value) for key, value in flatten(row).items()}
            for name, row in parsed.rows.items()
        }
        return parsed.model_copy(update={"rows": rows})

    def all_rows(self) -> dict[str, dict[str, Any]]:
        """Each row's dotted settings, with its own `choose.*` and `departures` among them."""
        if twice := [name for name in self.methods if name in self.rows]:
            raise InputError(f"{twice[0]!r} is in both sweep.methods and sweep.rows.")
        rows = {name: {"method.name": name} for name in self.methods}
        return rows | {name: flatten(row) for name, row in self.rows.items()}

    def require_rows(self, names: list[str]) -> None:
        for key, wanted in (("only", self.only), ("published", self.published)):
            for name in wanted:
                if name not in names:
                    raise unknown_name(f"row in sweep.{key}", name, names)


def as_grid(settings: Mapping[str, Any]) -> Grid:
    grid = {key: value if isinstance(value, list) else [value] for key, value in settings.items()}
    for key, values in grid.items():
        if not values:
            raise InputError(f"The sweep lists no value for {key}.")
    return grid


def under(prefix: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Take the keys that start with `prefix` out of `settings`, and return them without it."""
    keys = [key for key in settings if key.startswith(prefix)]
    return {key.removeprefix(prefix): settings.pop(key) for key in keys}
