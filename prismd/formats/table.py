"""Tables of numbers in text files, as people, spreadsheets and instruments save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from prismd.errors import InputError
from prismd.formats.signatures import format_of, wrong_format
from prismd.messages import Array

MAX_BYTES, MAX_LINE_BYTES, MAX_ROWS = 64 << 20, 1 << 20, 1 << 22
SAMPLED_LINES = 100
NUMBER = re.compile(r"([-+]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:e[-+]?\d+)?) ?(%|nm|[uμ]m)?", re.I)
FORMATTED = re.compile(r"-?\d{1,3}([., ]\d{3})+([.,]\d+)?|\([\d.,]+\)|[\d.,]+-")
"""With thousands separators, or an accountant's minus."""
MISSING = re.compile(r"-*|nan|null|#?n/?a", re.I)
LABEL = re.compile(r"(?!#[A-Z/0]+[!?])(\D+|.*[^\W\d]{3}.*)")
"""Words, and not a mistyped number or a spreadsheet's error."""


@dataclass(frozen=True)
class Table:
    title: str
    """All the text above the numbers."""
    names: list[str]
    """The last line of that text: a cell for each column, where they can be told apart."""
    rows: Array
    """(rows, columns); NaN for a missing value."""


class _Layout(NamedTuple):
    separator: str
    columns: tuple[int, ...]
    """Those that hold numbers. Others may hold notes."""

    def row(self, line: str) -> list[float] | None:
        """None unless each column has a number or a blank, and no other cell has a number."""
        cells = _cells(line, self.separator)
        if len(cells) <= self.columns[-1]:
            return None
        found = {n: match for n, cell in enumerate(cells) if (match := NUMBER.fullmatch(cell))}
        row = []
        for index in self.columns:
            if match := found.pop(index, None):
                row.append(float(match[1].replace(",", ".")) / (100 if match[2] == "%" else 1))
            elif MISSING.fullmatch(cells[index]):
                row.append(np.nan)
            else:
                return None
        return None if found else row

    def is_row(self, line: str) -> bool:
        return sum(value == value for value in self.row(line) or ()) >= min(len(self.columns), 2)

    def resembles(self, line: str, usual: str, above: bool) -> bool:
        """Whether the line next to the numbers is one more row, if a damaged one, and no title."""
        cells = _cells(line, self.separator)
        if len(cells) <= self.columns[-1]:
            return above and len(cells) > 1 and all(map(NUMBER.fullmatch, cells))
        first, *rest = (cells[index] for index in self.columns)
        numeric = all(map(NUMBER.fullmatch, rest))
        if NUMBER.fullmatch(first) or (numeric and first and MISSING.fullmatch(first)):
            return numeric or len(cells) == len(_cells(usual, self.separator))
        fractions = above and len(rest) < 8 and any(re.search("[.,]", cell) for cell in rest)
        return numeric and any(cells) and (fractions or not LABEL.fullmatch(first))


def read_text(path: Path, most_rows: int = MAX_ROWS) -> str:
    if format_of(path) != "text":
        raise wrong_format(path, "save or export it as CSV in UTF-8")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a text table may have at most {MAX_BYTES >> 20} MB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if text.count("\n") > most_rows or max(map(len, text.split("\n"))) > MAX_LINE_BYTES:
        raise InputError(
            f"{path}: this table may have {most_rows:,} rows of at most {MAX_LINE_BYTES >> 20} MB"
        )
    return text


def read_table(path: Path, separators: str = "\t;| ,", most_rows: int = MAX_ROWS) -> Table:
    """The block of rows of numbers. Text may stand above, below and beside it."""
    return parse_table(path, read_text(path, most_rows), separators)


def parse_table(path: Path, text: str, separators: str = "\t;| ,") -> Table:
    text = re.sub(r"[\u00a0\u202f](?<=\d.)(?=\d{3})", "", text)  # as in 1 025
    lines = unicodedata.normalize("NFKC", text).replace("−", "-").splitlines()
    try:
        return _table(lines, _layout(lines, separators))
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _table(lines: list[str], layout: _Layout) -> Table:
    first = next(n for n in range(len(lines)) if layout.is_row(lines[n]))
    last = next(n for n in reversed(range(len(lines))) if layout.is_row(lines[n]))
    usual = lines[first]
    for cell in filterfalse(NUMBER.fullmatch, _cells(usual, layout.separator)):
        if FORMATTED.fullmatch(cell):  # or its column would pass for notes
            raise InputError(f"line {first + 1}: write {cell!r} as a plain number")
    for index in reversed(range(first)):
        if layout.resembles(lines[index], usual, True):
            first = index
        elif any(_cells(lines[index], layout.separator)):
            break
    while last + 1 < len(lines) and layout.resembles(lines[last + 1], usual, False):
        last += 1
    headings = (_cells(line, layout.separator) for line in reversed(lines[:first]))
    names = next((cells for cells in headings if not all(map(MISSING.fullmatch, cells))), [])
    if layout.separator != " " and len(names) > layout.columns[-1]:
        names = [names[index] for index in layout.columns]
    rows = np.fromiter(_rows(lines, first, last, layout), np.dtype((float, (len(layout.columns),))))
    return Table("\n".join(lines[:first]), names, rows)


def _layout(lines: list[str], separators: str) -> _Layout:
    """The one that makes numbers of the most text. A comma may be a decimal mark instead."""
    filled = [line for line in lines if re.search(r"\d", line)]
    weights: Counter[_Layout] = Counter()
    for separator in separators:
        for line in filled[:: 1 + 2 * (len(filled) // SAMPLED_LINES)]:
            cells = _cells(line, separator)
            numbers = list(filter(NUMBER.fullmatch, cells))
            columns = (n for n, c in enumerate(cells) if NUMBER.fullmatch(c) or c.lower() == "nan")
            weight = 3 if len(numbers) > 1 else sum(map(bool, cells)) == 1
            weights[_Layout(separator, tuple(columns))] += weight * sum(map(len, numbers))
    if not weights.total():
        raise InputError("found no rows of numbers in UTF-8 or ASCII text")
    return weights.most_common(1)[0][0]


def _rows(lines: list[str], first: int, last: int, layout: _Layout) -> Iterator[list[float]]:
    """Blank rows, comments, repeated headings and a wavelength without a value are passed over."""
    title = set(lines[:first])
    for index in range(first, last + 1):
        row = layout.row(line := lines[index])
        if row and any(value == value for value in row):
            yield row
            continue
        cells = [cell for cell in _cells(line, layout.separator) if not MISSING.fullmatch(cell)]
        if not cells or line in title or re.match(r"#(?![A-Z/0]+[!?])", cells[0]):
            continue
        if len(cells) > 1 or not NUMBER.fullmatch(cells[0]):
            wanted = f"{len(layout.columns)} numbers" if len(layout.columns) > 1 else "a number"
            raise InputError(f"line {index + 1}: expected {wanted}, not {line[:60]!r}")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    quoted = '"' in line and next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in quoted or line.split(separator)]


def read_columns(path: Path, columns: Sequence[str]) -> Array:
    """Columns are known by the first word of their names, or else by their order."""
    table = read_table(path)
    names, wanted = ([*map(_first_word, each)] for each in (table.names, columns))
    if len(names) == table.rows.shape[1] and all(names.count(name) == 1 for name in wanted):
        return table.rows[:, [names.index(name) for name in wanted]]
    misplaced = len(names) == len(wanted) and any(
        name in wanted and name != usual for name, usual in zip(names, wanted, strict=True)
    )
    if misplaced or table.rows.shape[1] != len(columns):
        raise InputError(f"{path}: the table must have the columns {', '.join(columns)}")
    return table.rows


def read_records(path: Path, needed: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """Rows of text under a heading that has the `needed` columns, in any order and letter case.
    Each comes with its place in the file, for messages."""
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        with suppress(csv.Error):
            for row in rows:
                if {*needed} <= {*(names := [cell.lower().replace(" ", "_") for cell in row])}:
                    body = (r for r in rows if any(r) and r != row and not r[0].startswith("#"))
                    records = (dict(zip_longest(names, cells, fillvalue="")) for cells in body)
                    return [(f"{path}: line {reader.line_num}", record) for record in records]
    raise InputError(f"{path}: the table must have the columns {', '.join(needed)}")


def number_in(place: str, record: dict[str, str], column: str) -> float:
    if not (found := NUMBER.fullmatch(record[column].replace("−", "-"))) or found[2]:
        raise InputError(f"{place}: {column} must be a number, not {record[column][:40]!r}")
    return float(found[1].replace(",", "."))


def _first_word(name: str) -> str:
    return str([*re.findall(r"[a-z]+\d?", name.lower()), ""][0])
