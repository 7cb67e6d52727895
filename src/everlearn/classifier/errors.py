"""The classifier's refusals, as types, so that each front end can use its own words."""

from everlearn.core.errors import InputError
from everlearn.store.errors import Busy as Busy
from everlearn.store.errors import CannotWrite as CannotWrite
from everlearn.store.errors import ChangedMeanwhile as ChangedMeanwhile
from everlearn.store.errors import Damaged as Damaged
from everlearn.store.errors import ModelGone as ModelGone


class NoClasses(InputError):
    """The model has not been taught yet."""


class OneClass(InputError):
    """With a single class, every answer is that class, so accuracy means nothing."""


class ClassExists(InputError):
    """A rename would join two classes."""


class CannotEdit(InputError):
    """This kind of model cannot do it exactly."""


class CropUndecided(InputError):
    """The user must say what a change of the crop means for the taught images."""


class NothingToUndo(InputError):
    """There is no change to undo, redo or restore."""


class NotLatest(InputError):
    """The change that was named is not the one that would be undone or redone."""


class PrecisionUnreachable(InputError):
    """The images cannot support the precision."""


class NothingRead(InputError):
    def __init__(self, message: str = "None of the images could be read.") -> None:
        super().__init__(message)
