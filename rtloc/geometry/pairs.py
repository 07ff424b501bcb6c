"""Which pairs of an array to analyse, and where each direction lies in each pair's posterior."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtloc.geometry.microphones import Microphones, facing_of
from rtloc.geometry.pair_networks import BEHIND_THE_EAR, EARS, SPANS
from rtloc.grid import AZIMUTHS, DIRECTIONS, STEP, Floats, azimuths_of

MAX_PAIRS = 5
_PAIRS = {2: 1, 3: 3, 4: 2, 5: 4}  # by the number of microphones. Four make two pairs that share none
_INDEPENDENT_PAIRS = 2.4  # more pairs share their errors, and their plain product is sharper than the tracker expects
_BEST_SPACING = 0.16  # metres. Wider pairs gain little, since their sounds are less coherent and their phases wrap
_REUSE = 0.6  # a pair counts this much for each of its microphones that another pair has, since they share its noise
_FLOOR = 3e-4  # added to each pair's probabilities, so that no pair can veto a direction
_BODY_MARGIN = 1.2  # on a network's span, for delays that are longer than the nominal positions give
_OTHER_SIDE_DEGREES = 20.0  # a hearing aid tells front from back for sources up to this far on the head's other side

# The delays depend on more than the azimuth. Each hypothesis is a talker's elevation in degrees, and a scale of all
# delays, which a solid body between the microphones makes longer.
_LEVEL = [(0.0, 1.0)]
_NOMINAL = [(10.0, 1.0), (10.0, 1.25), (38.0, 1.0)]
_CALIBRATED = [(0.0, 1.0), (35.0, 1.0)]


class Pair(NamedTuple):
    """Two microphones, and the per-band network that reads their cues. The first takes the left ear's place."""

    first: int
    second: int
    network: str


class Lookup(NamedTuple):
    """A direction's likelihood from a pair is a constant plus a weighted sum of two rows of the pair's posterior."""

    rows: NDArray[np.uint8]
    """(directions, hypotheses, pairs) the first of the two rows."""
    weights: Floats
    """(directions, hypotheses, pairs, 3) the weights of the two rows, and the constant."""
    exponent: float
    """Of the fused likelihood."""


def _hypotheses(microphones: Microphones) -> list[tuple[float, float]]:
    """A line cannot tell a raised talker from one who is nearer to its middle, so it assumes a level one."""
    if microphones.behind_the_ear or microphones.line_facing is not None:
        return _LEVEL
    return _NOMINAL if microphones.corrections is None else _CALIBRATED


def _azimuths(microphones: Microphones) -> Floats:
    return azimuths_of(microphones.directions) + (microphones.line_facing or 0.0)


def bare_pair(microphones: Microphones, first: int, second: int) -> Pair:
    """Give two microphones the narrowest network that covers their delays."""
    leads = microphones.leads(_azimuths(microphones))
    is_nominal = microphones.line_facing is None and microphones.corrections is None
    longest = np.abs(leads[first] - leads[second]).max() * (_BODY_MARGIN if is_nominal else 1)
    return Pair(first, second, next((name for name, span in SPANS.items() if span >= longest - 1e-6), list(SPANS)[-1]))


def choose_pairs(microphones: Microphones, left_out: Collection[int] = ()) -> list[Pair]:
    """Choose pairs of the working microphones, or none if no two can pair. The first is the reference pair."""
    if microphones.behind_the_ear:
        ears = [Pair(*ends, EARS) for ends in ((0, 1), (2, 3), (0, 3), (2, 1)) if set(ends).isdisjoint(left_out)][:1]
        aids = [Pair(*ends, BEHIND_THE_EAR) for ends in ((0, 2), (1, 3)) if set(ends).isdisjoint(left_out)]
        return ears + aids
    candidates = [ends for ends in np.argwhere(np.triu(microphones.usable)).tolist() if set(ends).isdisjoint(left_out)]
    count = min(_PAIRS.get(len(microphones) - len(left_out), MAX_PAIRS), len(candidates))
    chosen = [bare_pair(microphones, *ends) for ends in _most_informative(microphones, candidates, count)]
    if chosen and has_mirror_image(microphones, chosen):  # in a narrow array, the best pairs may all be parallel
        along = microphones.baselines[chosen[0].first, chosen[0].second]
        across = max(candidates, key=lambda ends: abs(np.cross(along, microphones.baselines[*ends])[2]))
        others = [pair for pair in chosen[: MAX_PAIRS - 1] if [pair.first, pair.second] != across]
        chosen = [*others, bare_pair(microphones, *across)]
    return sorted(chosen, key=lambda pair: -SPANS[pair.network])


def _most_informative(microphones: Microphones, candidates: list[list[int]], count: int) -> list[list[int]]:
    """Greedily add the pair that most raises the determinant of the information about a talker's direction."""
    chosen: list[list[int]] = []
    # The prior is as large as the array is wide. Without it, short pairs at right angles would beat longer ones.
    information = (np.linalg.eigvalsh(np.cov(microphones.positions[:, :2].T))[0] + 1e-6) * np.eye(2)
    for _ in range(count):
        totals = []
        for ends in candidates:
            baseline = microphones.baselines[*ends]
            reuses = sum(end in other for other in chosen for end in ends)
            worth = _REUSE**reuses / (1 + (np.linalg.norm(baseline) / _BEST_SPACING) ** 3) * (ends not in chosen)
            totals.append(information + worth * np.outer(baseline[:2], baseline[:2]))
        best = int(np.log(np.linalg.det(totals)).round(6).argmax())  # rounded, so that all machines break ties alike
        chosen.append(candidates[best])
        information = totals[best]
    return chosen


def has_mirror_image(microphones: Microphones, pairs: list[Pair]) -> bool:
    """Whether these pairs cannot tell front from back, although all the microphones together can."""
    baselines = np.array([microphones.baselines[pair.first, pair.second] for pair in pairs])
    return microphones.line_facing is None and facing_of(baselines) is not None


def _sines(microphones: Microphones, pair: Pair, elevation: float, scale: float) -> Floats:
    """Return the sine of the angle that a pair's network gives for each direction, or NaN where that is of no use."""
    azimuths = _azimuths(microphones)
    left, ahead = np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))
    if pair.network == EARS:
        return left
    if pair.network == BEHIND_THE_EAR:
        side = np.sign(microphones.positions[pair.first, 1])
        return np.where(side * left >= -np.sin(np.radians(_OTHER_SIDE_DEGREES + 1)), ahead, np.nan)
    leads = microphones.leads(azimuths, elevation)
    return (scale * (leads[pair.first] - leads[pair.second]) / SPANS[pair.network]).clip(-1, 1)


def lookup_of(microphones: Microphones, pairs: list[Pair]) -> Lookup:
    """Make the table with which the front end fuses the pairs' posteriors."""
    sines = np.array([[_sines(microphones, pair, *each) for pair in pairs] for each in _hypotheses(microphones)])
    sines = np.ascontiguousarray(np.moveaxis(sines, 2, 0))
    useful = np.isfinite(sines)
    position = (np.degrees(np.arcsin(np.nan_to_num(sines))) - AZIMUTHS[0]) / STEP
    rows = np.minimum(position, DIRECTIONS - 2).astype(np.uint8)
    share = position - rows
    weights = np.stack([(1 - share) * useful, share * useful, _FLOOR + ~useful / DIRECTIONS], axis=3)
    exponent = min(_INDEPENDENT_PAIRS / np.median(useful.sum(axis=2)), 1.0)
    return Lookup(rows, weights.astype(np.float32), float(exponent))
