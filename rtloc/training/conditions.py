"""The microphones that the tracker's and the aid's training scenes are heard through."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtloc.geometry.known_devices import BEHIND_THE_EAR, known_microphones
from rtloc.geometry.microphones import Microphones
from rtloc.grid import DIRECTIONS, Floats
from rtloc.model.model import Model
from rtloc.scenes.heads import Head

_ARRAYS = 24
_AIDS = 30


@dataclass(frozen=True)
class HeadCondition:
    """Some heads, and the model whose per-band network analyses them. A calibrated model gives sharper posteriors."""

    heads: Sequence[Head]
    model: Model
    odds: float
    """Against the other conditions on the same grid."""
    microphones: Microphones | None = None
    """What rtloc is told about the heads, unless they are two ears."""

    @property
    def directions(self) -> int:
        """The size of the grid."""
        return self.microphones.directions if self.microphones else DIRECTIONS


def bare_pairs(model: Model, odds: float) -> list[HeadCondition]:
    """Pairs from 3 to 28 cm apart, which share these `odds`."""
    spacings = np.geomspace(0.03, 0.28, 12).tolist()
    return [HeadCondition([Head.bare(each)], model, odds / 12, Microphones.from_spacing(each)) for each in spacings]


def _array(model: Model, odds: float, rng: np.random.Generator) -> HeadCondition:
    """Draw a ring, or an uneven array. A body lengthens its delays, and a raised talker shortens them."""
    count = rng.choice([3, 4, 4, 4, 6])
    is_uneven = rng.random() < 0.3
    azimuths = rng.uniform(0, 360) + (np.arange(count) + is_uneven * rng.uniform(-0.2, 0.2, count)) * 360 / count
    radius = rng.uniform(0.028, 0.07)
    positions: Floats = radius * np.column_stack([np.cos(np.radians(azimuths)), np.sin(np.radians(azimuths))])
    heads = [Head.free_field(scale * positions) for scale in (0.72, 0.85, 0.93, 0.97, 1, 1)]
    heads.append(Head.sphere(radius, tuple(azimuths)))
    return HeadCondition(heads, model, odds, Microphones.from_positions(positions))


def whole_circle(model: Model, seed: int, aid_odds: float = 0.2, array_odds: float = 0.8) -> list[HeadCondition]:
    """Hearing aids with four microphones, and arrays of three to six."""
    rng = np.random.default_rng([seed, 10])
    aids = HeadCondition(
        [Head.with_aids(rng) for _ in range(_AIDS)], model, aid_odds, known_microphones(BEHIND_THE_EAR)
    )
    return [aids, *(_array(model, array_odds / _ARRAYS, rng) for _ in range(_ARRAYS))]


def worn_microphones(model: Model, heads: Sequence[Head], seed: int) -> list[HeadCondition]:
    """The microphones of the aid's scenes, which are mostly two ears or two hearing aids."""
    return [HeadCondition(heads, model, 0.64), *bare_pairs(model, 0.02), *whole_circle(model, seed, 0.29, 0.05)]
