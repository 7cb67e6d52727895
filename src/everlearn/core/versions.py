"""The check that every stored format makes before it is read."""

from everlearn.core.errors import InputError


class NewerFormatError(InputError):
    """A later release wrote the file, so it is not damaged."""


def require_version(where: object, version: object, newest: int) -> None:
    if not isinstance(version, int) or version > newest:
        raise NewerFormatError(
            f"{where} has format version {version}, and this everlearn reads up to version "
            f"{newest}. Upgrade everlearn to open it."
        )
