"""Localization scores with 95% intervals, overall and by group."""

from collections.abc import Sequence

import numpy as np

from rtloc.evaluation.runner import Row
from rtloc.grid import Floats, grid_error

Z = 1.959964  # a 95% interval reaches this many standard deviations to either side
GROUPS = ("ratio", "room", "masker", "angle")
_NO_ANSWER = 90.0  # degrees that count toward the mean error when a system gives none


def percent(name: str, hits: np.ndarray) -> dict[str, float]:
    """The percentage of true values, with Wilson's interval."""
    count = len(hits)
    share = hits.mean()
    centre = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * np.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return with_interval(name, 100 * share, 100 * (centre - half), 100 * (centre + half))


def margin_of_mean(values: Floats) -> float:
    """Compute half the width of the 95% interval of the mean of `values`."""
    return float(Z * values.std() / np.sqrt(max(len(values) - 1, 1)))


def with_interval(name: str, value: float, low: float, high: float) -> dict[str, float]:
    """Return a value and the ends of its interval as three columns of a table."""
    return {column: round(float(x), 3) for column, x in ((name, value), (f"{name}_low", low), (f"{name}_high", high))}


def _scores(estimates: Floats, talker: Floats, masker: Floats) -> dict[str, float]:
    error, to_masker = grid_error(estimates, talker), grid_error(estimates, masker)
    counted = np.where(np.isnan(estimates), _NO_ANSWER, error)
    half = margin_of_mean(counted)
    return (
        percent("exact", error == 0)
        | percent("within_5", error <= 5)
        | percent("within_10", error <= 10)
        | with_interval("mean_error", counted.mean(), max(counted.mean() - half, 0), counted.mean() + half)
        | percent("chose_masker", (to_masker <= 5) & (to_masker < error))
    )


def summarise(rows: Sequence[Row], systems: Sequence[str]) -> list[Row]:
    """For each system, a row of scores over all scenes, then one for each ratio, room, masker and range of angles."""
    columns = {name: np.array([row[name] for row in rows]) for name in ("azimuth", "masker_azimuth", *GROUPS[:3])}
    sets: list[tuple[str, object, np.ndarray]] = [("all", "all", np.ones(len(rows), bool))]
    for group in GROUPS[:3]:
        sets += [(group, value, columns[group] == value) for value in dict.fromkeys(columns[group].tolist())]
    off_centre = np.abs(columns["azimuth"])
    sets += [("angle", f"{a} to {b}", (a <= off_centre) & (off_centre <= b)) for a, b in ((0, 45), (0, 60), (65, 90))]
    table = []
    for system in systems:
        estimates = np.array([row[system] for row in rows], float)
        for group, value, among in sets:
            if among.any():
                scores = _scores(estimates[among], columns["azimuth"][among], columns["masker_azimuth"][among])
                table.append({"system": system, "group": group, "value": value, "scenes": int(among.sum())} | scores)
    return table
