"""Estimates as lines of CSV or JSON, one a hop."""

from collections.abc import Iterable, Iterator

from rtloc.localization.estimates import Estimates


def _rows(hops: Estimates, nothing: str) -> Iterator[tuple[str, str, str, str, str, str]]:
    columns = (hops.time, hops.azimuth, hops.confidence, hops.active, hops.talkers, hops.condition)
    for time, azimuth, confidence, active, talkers, condition in zip(*(c.tolist() for c in columns), strict=True):
        angle, *others = (f"{value:z.1f}" if value == value else nothing for value in (azimuth, *talkers))
        yield f"{time:.2f}", angle, f"{confidence:.3f}", "true" if active else "false", ",".join(others), condition


def csv_header(extra: str) -> str:
    """The line of names. Each command adds one column of its own."""
    return f"time,azimuth,confidence,active,talker_1,talker_2,talker_3,condition,{extra}\n"


def csv_lines(hops: Estimates, extras: Iterable[str]) -> str:
    """Lines under the header, given the extra cells as CSV. NaN is an empty cell."""
    return "".join(f"{','.join(row)},{extra}\n" for row, extra in zip(_rows(hops, ""), extras, strict=False))


def json_lines(hops: Estimates, key: str, extras: Iterable[str]) -> str:
    """One object a line, given the extra key's values as JSON. NaN is null."""
    return "".join(
        f'{{"time":{time},"azimuth":{azimuth},"confidence":{confidence},"active":{active},"talkers":[{talkers}],'
        f'"condition":"{condition}","{key}":{extra}}}\n'
        for (time, azimuth, confidence, active, talkers, condition), extra in zip(
            _rows(hops, "null"), extras, strict=False
        )
    )
