"""The one reader of users' tables."""

from .cells import fold, parse_dates, parse_numbers
from .reader import MAX_MEGABYTES, Table, find_column, read_rows, read_table

__all__ = [
    "MAX_MEGABYTES",
    "Table",
    "find_column",
    "fold",
    "parse_dates",
    "parse_numbers",
    "read_rows",
    "read_table",
]
