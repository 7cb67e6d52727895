"""What a classifier's calls return. `dataclasses.asdict` gives the command line's JSON."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sample:
    """A taught image, under one label."""

    id: str
    path: str | None
    """None if the model keeps no names."""
    label: str
    lesson: int | None
    """The lesson that brought it. None for an image from a file of format 1."""


@dataclass(frozen=True)
class Lesson:
    lesson: int
    """Its number, which is never used again."""
    time: str
    """ISO 8601, in UTC."""
    note: str | None
    classes: dict[str, int]
    """How many of the model's images it brought to each class."""


@dataclass(frozen=True)
class Notice:
    """Something about a change that the user should know. It also goes to the log."""

    kind: str
    text: str
    """In the words of the command line."""
    names: list[str] = field(default_factory=list)
    """The classes, images or lessons that it is about."""


@dataclass(frozen=True)
class Change:
    id: str
    """No other change of any model has it."""
    time: str
    kind: str
    """learn, relabel, rename, join, remove, take back, restore, merge, crop, tune, forget or
    inspect."""
    description: str
    undone: bool
    action: str | None
    """Which of `undo` and `redo` would now act on this change, if either."""
    lesson: int | None
    """The lesson that it gave or took back."""
    note: str | None
    classes: dict[str, int]
    """How many images it concerns in each class."""
    notices: list[Notice] = field(default_factory=list)
    """Only on a change that was just made."""


@dataclass(frozen=True)
class Removed:
    """Images that one change took away, and that `restore` can bring back."""

    change: str
    time: str
    until: str
    description: str
    classes: dict[str, int]


@dataclass(frozen=True)
class Suspect:
    id: str
    path: str | None
    label: str
    suggested: str
    """The likeliest other class."""
    score: float
    """From 0 to 1. Above 0.5, the label is more likely wrong than right."""


@dataclass(frozen=True)
class Learned:
    added: int
    """Images that were new to their class."""
    repeated: int
    """Images that their class already had."""
    new_classes: list[str]
    conflicts: list[str]
    """A message for each image that this lesson gave several labels."""
    skipped: list[str]
    """A message for each image that could not be read."""
    lesson: int | None = None
    """The lesson's number. None for a fixed-size model, which keeps no history."""
    suspects: list[Suspect] = field(default_factory=list)
    """New images that look mislabelled."""
    relabelled: int = 0
    """Those of `added` that were in another class until now."""
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class Guess:
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    path: str
    """The file, or "image N" for the Nth image given in memory, from 0."""
    label: str | None
    """The best class, or None if the image is unknown or below the tuned confidence."""
    confidence: float
    """The probability of the best class, given that the image belongs to one."""
    familiarity: float
    """About what share of taught images look less like their class than this one does."""
    top: list[Guess]


@dataclass(frozen=True)
class Spot:
    box: list[float]
    """Left, top, right and bottom, as fractions of the image, or of the crop if there is one."""
    anomaly: float


@dataclass(frozen=True)
class Inspection(Prediction):
    """The answer of an inspecting model."""

    anomaly: float
    """How unlike the best class's good parts it is. Above 1, it is `defective`."""
    defective: bool
    spots: list[Spot]
    """Worst first. A good part has none."""


@dataclass(frozen=True)
class InspectionScore:
    """All but the two counts are in percent, and None if no image can show them."""

    good: int
    defective: int
    auroc: float | None
    caught: float | None
    false_rejects: float | None
    located: float | None
    """Defects with a mask, whose map peaks on or beside it."""


@dataclass(frozen=True)
class WrongVerdict:
    path: str | None
    label: str
    defective: bool
    """In truth."""
    anomaly: float


@dataclass(frozen=True)
class InspectionReport(InspectionScore):
    """Over all images together, but for `auroc`, which is the mean over the products."""

    products: dict[str, InspectionScore]
    mistakes: list[WrongVerdict]
    """Worst first."""
    skipped: list[str]


@dataclass(frozen=True)
class RejectRate:
    label: str
    false_rejects: float
    """The share of this product's good parts that its threshold aims to reject."""
    defects: int = 0
    """How many defective examples it was given."""
    caught: int = 0


@dataclass(frozen=True)
class ClassScore:
    images: int
    accuracy: float
    unknown: float
    """Percent of the images that the default threshold calls unknown."""
    taught: bool


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Mistake:
    path: str | None
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    """Percent, by the best class, whether or not an image is unknown."""
    images: int
    calibration_error: float
    """Mean gap between confidence and accuracy over ten bins, in points."""
    classes: dict[str, ClassScore]
    confusions: list[Confusion]
    """Commonest first."""
    skipped: list[str]
    interval: tuple[float, float] = (0, 100)
    """The accuracy's 95% confidence interval."""
    needs_images: list[str] = field(default_factory=list)
    """The classes that more images would help most, worst first."""
    mistakes: list[Mistake] = field(default_factory=list)
    """Most confident first."""
    assumption: str | None = None
    """What a cross-validated estimate takes for granted. None when a source was scored."""
    upper_bound: bool = False
    """The scored images had relatives among the taught ones, so the interval starts at 0."""


@dataclass(frozen=True)
class Tradeoff:
    threshold: float
    precision: float
    """The share of the answered images that are right, from 0 to 1."""
    coverage: float
    """The share of the images that are answered."""


@dataclass(frozen=True)
class Tuning:
    precision: float
    """What was asked for."""
    threshold: float | None
    """The confidence that an answer needs. None if the images cannot support the request."""
    reached: float | None
    """The precision measured at that threshold."""
    coverage: float
    curve: list[Tradeoff]


@dataclass(frozen=True)
class Group:
    paths: list[str]
    """The most typical first."""


@dataclass(frozen=True)
class Suggestion:
    """An image that is worth labelling."""

    path: str
    reason: str
    """typical, close call or unfamiliar."""
    guess: str | None
    """The model's best class, if it has any."""


@dataclass(frozen=True)
class Neighbour:
    id: str
    path: str | None
    label: str
    similarity: float
    """A cosine, over the views as they are weighted."""
