"""An evaluation's summary as tables."""

from collections.abc import Sequence
from typing import Any

from rtloc.cli.terminal import table

type Rows = Sequence[dict[str, Any]]


def _interval(row: dict[str, Any], name: str, digits: int = 1) -> str:
    return f"{row[name]:.{digits}f} ({row[name + '_low']:.{digits}f} to {row[name + '_high']:.{digits}f})"


def score_tables(summary: Rows) -> str:
    """Tabulate the overall scores with their intervals, then percent within 5 degrees by ratio, room and masker."""
    names = {
        "exact": "% exact",
        "within_5": "% within 5°",
        "mean_error": "mean error (°)",
        "chose_masker": "% chose masker",
    }
    overall = [row for row in summary if row["group"] == "all"]
    header = [f"{overall[0]['scenes']} scenes (95% interval)", *names.values()]
    tables = [table([header, *([row["system"], *(_interval(row, name) for name in names)] for row in overall)])]
    for group in ("ratio", "room", "masker"):
        rows = [row for row in summary if row["group"] == group]
        values = [f"{value:g}" if group == "ratio" else value for value in dict.fromkeys(row["value"] for row in rows)]
        lines = [
            [o["system"], *(f"{row['within_5']:.1f}" for row in rows if row["system"] == o["system"])] for o in overall
        ]
        tables.append(table([[f"% within 5° by {group}", *values], *lines]))
    return "\n\n".join(tables)


def array_table(summary: Rows) -> str:
    """Tabulate each system's percent of scenes within 5, 10 and 15 degrees, overall and by group."""
    rows = [
        [f"{row['system']}, {row['group']}", str(row["scenes"]), *(_interval(row, f"within_{n}") for n in (5, 10, 15))]
        for row in summary
    ]
    return table([["% (95% interval)", "scenes", "within 5°", "within 10°", "within 15°"], *rows])


def measures_table(summary: Rows) -> str:
    """Tabulate each measure with its interval, one on each line."""
    rows = [
        [row["measure"], _interval(row, "value", 3 if row["value"] < 1 else 1), str(row["scenes"])] for row in summary
    ]
    return table([["measure", "value (95% interval)", "scenes"], *rows])


def _pivot(title: str, rows: Rows, down: str, across: str, value: str, digits: int) -> str:
    cells = {(row[down], row[across]): f"{row[value]:.{digits}f}" for row in rows}
    lines, columns = (list(dict.fromkeys(row[key] for row in rows)) for key in (down, across))
    return table(
        [[title, *map(str, columns)], *([line, *(cells.get((line, c), "") for c in columns)] for line in lines)]
    )


def separation_tables(summary: Rows, claims: Rows) -> str:
    """Tabulate the SDR by room and by angle, then the SDR that the mixing vectors add."""
    tables = [
        _pivot(f"SDR (dB) by {key}", [row for row in summary if row[other] == "all"], "system", key, "sdr", 2)
        for key, other in (("room", "angle"), ("angle", "room"))
    ]
    if claims:
        names = {
            name: title
            for name, title in (("gain", "add (dB)"), ("per_100_ms", "more per 100 ms of T60"))
            if name in claims[0]
        }
        lines = ([row["mode"], *(_interval(row, name, 2) for name in names)] for row in claims)
        tables.append(table([[f"mixing vectors, {claims[0]['scenes']} mixtures", *names.values()], *lines]))
    return "\n\n".join(tables)


def aid_tables(summary: Rows) -> str:
    """Tabulate the means in rooms, the anechoic means, the worst scenes, and the aid's gains by group."""
    tables = [
        _pivot(title, rows, "case", "measure", value, 3)
        for title, group, value in (
            ("mean, in rooms", "reverberant", "mean"),
            ("mean, anechoic", "anechoic", "mean"),
            ("worst scene", "all", "worst"),
        )
        if (rows := [row for row in summary if row["group"] == group])
    ]
    return "\n\n".join(
        [*tables, _pivot("the aid", [r for r in summary if r["case"] == "aid"], "group", "measure", "mean", 3)]
    )
