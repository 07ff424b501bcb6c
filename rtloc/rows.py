"""Estimates as lines of CSV or JSON, one a hop."""

import json
from collections.abc import Iterator

from rtloc.estimates import Estimates
from rtloc.io.text import spreadsheet_text

CSV_HEADER = "time,azimuth,confidence,active,talker_1,talker_2,talker_3,condition,file\n"


def _rows(hops: Estimates, nothing: str) -> Iterator[tuple[str, str, str, str, str, str]]:
    columns = (hops.time, hops.azimuth, hops.confidence, hops.active, hops.talkers, hops.condition)
    for time, azimuth, confidence, active, talkers, condition in zip(*(c.tolist() for c in columns), strict=True):
        angle, *others = (f"{value:z.1f}" if value == value else nothing for value in (azimuth, *talkers))
        yield f"{time:.2f}", angle, f"{confidence:.3f}", "true" if active else "false", ",".join(others), condition


def csv_lines(hops: Estimates, file: str) -> str:
    """Lines under `CSV_HEADER`. NaN is an empty cell."""
    name = spreadsheet_text(file).replace('"', '""')
    return "".join(f'{",".join(row)},"{name}"\n' for row in _rows(hops, ""))


def json_lines(hops: Estimates, file: str) -> str:
    """One object a line. NaN is null."""
    name = json.dumps(file)
    return "".join(
        f'{{"time":{time},"azimuth":{azimuth},"confidence":{confidence},"active":{active},"talkers":[{talkers}],'
        f'"condition":"{condition}","file":{name}}}\n'
        for time, azimuth, confidence, active, talkers, condition in _rows(hops, "null")
    )
