from typing import Annotated

from typer import Option

from everlearn.core.folders import cache_folder
from everlearn.core.text import printable

_CLEAR = "Remove everything that can be made or downloaded again."


def cache(clear: Annotated[bool, Option("--clear", help=_CLEAR)] = False) -> None:
    """Show what the cache folder holds, or clear it."""
    from everlearn.data.cache import space
    from everlearn.reports.terminal import print_table

    bound = space.bound()
    if clear:
        print(f"Freed {_size(space.clear())}.")
    entries = space.entries()
    print(printable(f"{cache_folder()} holds {_size(sum(entry.size for entry in entries))}."))
    rows = [
        (name, what, _size(sum(entry.size for entry in entries if entry.folder == name)))
        for name, what in space.FOLDERS.items()
    ]
    print_table(("Folder", "Content", "Size"), rows)
    print(f"The limit is {_size(bound)}, apart from downloads. EVERLEARN_CACHE_GB changes it.")


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
