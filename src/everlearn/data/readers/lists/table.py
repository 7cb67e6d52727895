"""A list as a table: where its header ends, and which image each row names."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product, takewhile

from everlearn.core.errors import InputError
from everlearn.data import prediction_csv
from everlearn.data.frames.video import is_media_name
from everlearn.data.items import Item
from everlearn.data.readers.columns import HEADINGS, HOW_TO_NAME, Columns, find_column, heading
from everlearn.data.readers.files import Tree
from everlearn.data.readers.lists.paths import Finder, UnclearPaths
from everlearn.data.readers.lists.rows import Row, cell_at, clean, read_rows
from everlearn.data.readers.splits import TRAIN, split_in_path, split_named

_ABOVE_AT_MOST = 30  # rows of titles and headers
_TRIED = 200  # rows, to tell which column leads to images


class NotAList(InputError):
    """The file does not lead to images at all."""


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[Row]
    path_at: int
    split: int  # of the rows that do not state their own
    finder: Finder
    searches: bool  # whether its paths are incomplete

    @cached_property
    def is_of_predictions(self) -> bool:
        return prediction_csv.is_header([heading(cell) for cell in self.header])

    def values(self, index: int | None) -> set[str]:
        return {cell_at(cells, index) for _, cells in self.rows}

    def image(self, cells: list[str], split: int) -> Item | None:
        """A missing image stays in the list, to be skipped and named like a damaged one."""
        if not (text := cell_at(cells, self.path_at)):
            return None
        if self.searches:
            return self.finder.search(text, split) or self.finder.missing(text)
        if found := _as_listed(self.finder, cells[self.path_at]):
            return found
        return self.finder.missing(text) if is_media_name(text) or self.is_of_predictions else None


def read_table(
    tree: Tree, key: str, named: Columns, warnings: list[str], sample: bool = False
) -> Table:
    name = tree.files[key].name
    rows = read_rows(tree.files[key], warnings, sample)
    finder, split = Finder(tree, key), split_in_path(key) or TRAIN
    columns = _path_columns(name, rows, named)

    def find(cells: list[str], at: int, searches: bool) -> Item | None:
        if not (text := cell_at(cells, at)):
            return None
        if not searches:
            return _as_listed(finder, cells[at])
        stated = (found for cell in cells if (found := split_named(cell)) is not None)
        return finder.search(text, next(stated, split))

    def leads_to_images(at: int, has_endings: bool, searches: bool) -> bool:
        if has_endings:
            return any(find(cells, at, searches) for _, cells in rows)
        # Any column of small numbers matches a few photos called 1.jpg and 2.jpg.
        tried = [cells for _, cells in rows[:: max(1, len(rows) // _TRIED)]]
        hits = {cells[at] for cells in tried if find(cells, at, searches)}
        enough = 1 if "path" in named else (len(tried) - 1) / 2
        return len(hits) >= max(1, enough) or sum(not hit.isdecimal() for hit in hits) > 2

    for searches, (at, has_endings) in product((False, True), columns):
        if leads_to_images(at, has_endings, searches):
            first = next(
                index
                for index, (_, cells) in enumerate(rows)
                if is_media_name(cell_at(cells, at)) or find(cells, at, searches)
            )
            # Without endings, a missing image cannot be told from a header.
            header_at = _header_at(
                rows[:first], named, first - 1 if has_endings else min(first, 1) - 1
            )
            header = list(map(clean, rows[header_at][1])) if header_at >= 0 else []
            if not has_endings and find_column("path", header, named, name) != at:
                label_at = find_column("label", header, {}, name)
                rivals = (other for other, _ in columns if other not in (at, label_at))
                if label_at is not None and any(
                    leads_to_images(i, False, searches) for i in rivals
                ):
                    raise UnclearPaths(
                        f"Cannot tell which column of {name} names the images. "
                        + HOW_TO_NAME.format("path")
                    )
            body = rows[first if has_endings else header_at + 1 :]
            return Table(name, header, body, at, split, finder, searches)
    if columns and columns[0][1]:
        example = next(filter(is_media_name, (cell_at(cells, columns[0][0]) for _, cells in rows)))
        raise NotAList(
            f"None of the images in {name} was found, such as {example!r}. "
            "Paths start from the list's own folder."
        )
    raise NotAList(
        f"{name} names no image files. Each row needs a path and a label, "
        "such as: photos/tom.jpg,cat"
    )


def _path_columns(name: str, rows: list[Row], named: Columns) -> list[tuple[int, bool]]:
    """The columns that may lead to images, likeliest first, and whether each has file endings."""
    endings = Counter(
        index
        for _, cells in rows
        for index, cell in enumerate(cells)
        if "." in cell and is_media_name(clean(cell))
    )
    # Below the first image, a word such as "target" is a class and not a heading.
    above = takewhile(lambda row: not any(is_media_name(clean(c)) for c in row[1]), rows)
    header = rows[_header_at(list(islice(above, _ABOVE_AT_MOST)), named, 0)][1] if rows else []
    at = find_column("path", header, named, name)
    if at is not None and ("path" in named or prediction_csv.is_header(list(map(heading, header)))):
        return [(at, at in endings)]
    if endings:  # a column of bare file names often stands beside the one that leads to the files
        fullest = sorted(endings, key=lambda index: (-endings[index], index != at))
        return [(index, True) for index in fullest[:8]]
    return [(index, False) for index in dict.fromkeys((at or 0, *range(min(4, len(header)))))]


def _header_at(rows: list[Row], named: Columns, otherwise: int) -> int:
    """The last of the top rows with a heading that we know, above all one for the label."""
    given = (heading(str(text)) for text in named.values() if not str(text).isdecimal())
    top = [set(map(heading, cells)) for _, cells in rows[:_ABOVE_AT_MOST]]
    for known in ({*HEADINGS["label"], *given}, set(HEADINGS["path"])):
        if found := [index for index, headings in enumerate(top) if known & headings]:
            return found[-1]
    return otherwise


def _as_listed(finder: Finder, cell: str) -> Item | None:
    spellings = dict.fromkeys((prediction_csv.without_apostrophe(cell), clean(cell)))
    return next(filter(None, map(finder.exact, spellings)), None)
