"""Reading a table of numbers from a CSV file, however a spreadsheet has saved it."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import Floats

MAX_BYTES = 256 * 2**20  # over 24 hours of yaw at 100 rows a second


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) if cell.strip() else math.nan


def _is_header(row: list[str]) -> bool:
    return any(cell.strip()[:1].isalpha() for cell in row)


def read_columns(path: Path, names: tuple[str, ...], optional: tuple[str, ...] = ()) -> Floats:
    """Read the columns of these names, and those of the `optional` ones that are there. An empty cell is NaN.

    A file with no header must have just these columns, in this order.
    """
    if not path.is_file():
        raise RtlocError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise RtlocError(f"{path} is over {MAX_BYTES // 2**20} MB. Give fewer rows")
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), errors="replace").strip("\r\n")
    text = text.partition("\n")[2] if text.startswith("sep=") else text  # Excel's note of the delimiter
    first_line = text[:4096].partition("\n")[0]
    delimiter = next((mark for mark in "\t;" if mark in first_line), ",")
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    filled = (row for row in rows if any(map(str.strip, row)))
    wanted = " and ".join(names)
    try:
        first = next(filled, [])
        if _is_header(first):
            header = [cell.strip().casefold() for cell in first]
            if any(header.count(name) != 1 for name in names):
                raise RtlocError(f"{path} needs one column each named {wanted}. Name them so in its first row")
            columns = [header.index(name) for name in (*names, *optional) if name in header]
            values = []
        elif len(names) <= len(first) <= len(names) + len(optional):
            header, columns, values = first, list(range(len(first))), list(map(_number, first))
        else:
            raise RtlocError(f"{path} is not a CSV table with the columns {wanted}. Name them in its first row")
        marks: set[str] = set()
        for row in filled:
            if any(map(str.strip, row[len(header) :])):
                raise RtlocError(f"{path} has too many cells in line {rows.line_num}. Write decimals with a point")
            cells = [row[column] if column < len(row) else "" for column in columns]
            marks.update(*cells)
            values += map(_number, cells)
    except (ValueError, csv.Error) as error:
        if isinstance(error, RtlocError):
            raise
        raise RtlocError(f"{path} has something other than a number in line {rows.line_num}") from error
    if marks >= {",", "."}:
        raise RtlocError(f"{path} has both commas and points in its numbers. Save it without thousands separators")
    return np.reshape(values, (-1, len(columns)))
