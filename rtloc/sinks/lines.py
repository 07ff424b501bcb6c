"""Estimates as lines of CSV or JSON, one for each hop."""

import json
from collections.abc import Iterable, Iterator
from math import isnan
from typing import Any

import numpy as np

from rtloc.localization.estimates import Estimates
from rtloc.localization.schema import FIELDS, Field, Fields, columns_of


def _texts(field: Field, values: list[Any], nan_text: str) -> list[str]:
    if field.labels:
        return [field.labels[code] for code in values]
    if field.kind is np.bool_:
        return ["true" if value else "false" for value in values]
    style = f"z.{field.decimals}f"
    return [nan_text if isnan(value) else format(value, style) for value in values]


def _cells(hops: Estimates, nan_text: str, extras: Iterable[str], fields: Fields) -> Iterator[tuple[str, ...]]:
    """Give each hop's cells: one for each of the fields' columns, and then its extra."""
    columns = (_texts(field, values, nan_text) for field in fields for values in field.values(hops.records).T.tolist())
    return zip(*columns, extras, strict=False)


def _json_template(field: Field) -> str:
    value = ",".join(['"%s"' if field.labels else "%s"] * field.count)
    return f'"{field.name}":[{value}]' if field.item else f'"{field.name}":{value}'


def csv_header(extra: str, fields: Fields = FIELDS) -> str:
    """Make the line of column names. Each command adds one column of its own."""
    return ",".join([*columns_of(fields), extra]) + "\n"


def csv_lines(hops: Estimates, extras: Iterable[str], fields: Fields = FIELDS) -> str:
    """Make the lines under the header. `extras` are the last cells, already quoted. NaN is an empty cell."""
    return "".join(",".join(cells) + "\n" for cells in _cells(hops, "", extras, fields))


def json_lines(hops: Estimates, key: str, extras: Iterable[str], fields: Fields = FIELDS) -> str:
    """Make a line with one object for each hop. `extras` are the values of `key`, already JSON. NaN is null."""
    template = f'{{{",".join(map(_json_template, fields))},"{key}":%s}}\n'
    return "".join(template % cells for cells in _cells(hops, "null", extras, fields))


def json_object(hop: Estimates, key: str, extra: Any) -> dict[str, Any]:
    """Give one hop's line as a dictionary."""
    return json.loads(json_lines(hop, key, [json.dumps(extra)]))
