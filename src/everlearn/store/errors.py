"""What can go wrong with a model file."""

from everlearn.core.errors import EverlearnError, InputError


class ModelGone(InputError):
    """There is no model at the path."""


class Damaged(InputError):
    """The file is not what everlearn wrote."""


class CannotWrite(EverlearnError):
    """The change did not reach the file, which is as it was."""


class Busy(EverlearnError):
    """Another program has held the file for too long."""


class ChangedMeanwhile(EverlearnError):
    """Saving would overwrite what another program wrote."""
