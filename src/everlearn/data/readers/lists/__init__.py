"""Lists of paths and labels in CSV, TSV or JSON, as people and their tools save them."""

from everlearn.data.readers.lists.beside import read_lists_beside
from everlearn.data.readers.lists.reader import read_list, read_paths
from everlearn.data.readers.lists.rows import SUFFIXES
from everlearn.data.readers.lists.unread import SPREADSHEETS

__all__ = ["SPREADSHEETS", "SUFFIXES", "read_list", "read_lists_beside", "read_paths"]
