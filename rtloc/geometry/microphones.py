"""A set of microphones: their positions, their channels in a stream, and what a calibration found about them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.errors import RtlocError
from rtloc.grid import CIRCLE_AZIMUTHS, CIRCLE_DIRECTIONS, DIRECTIONS, MAX_MICROPHONES, Floats

MIN_SPACING = 0.02  # metres between the microphones of a pair
MAX_SPACING = 0.30  # the cross-correlation spans 34 cm
MAX_SIZE = 1.0  # metres across an array
MAX_CHANNELS = 64
_COINCIDENT = 0.002  # metres
_LEAST_WIDTH = 0.012  # metres. Narrower arrays count as lines, as do those under the next share of their length
_LEAST_WIDTH_SHARE = 0.06
_ALONG_Y_DEGREES = 5.0
_ROUNDING = 1e-6  # metres


@dataclass(frozen=True, eq=False)
class Microphones:
    """Any microphones but two ears. Make one with `from_positions` or `from_spacing`, which check their input."""

    name: str
    positions: Floats
    """(microphones, 3) in metres: x ahead, y left, z up."""
    channels: tuple[int, ...]
    """Each microphone's channel in the stream, counted from 1."""
    channel_count: int
    """The stream's channels, which may include processed ones."""
    behind_the_ear: bool = False
    """They are two hearing aids: front left, front right, rear left, rear right."""
    corrections: Floats | None = None
    """From a calibration: (microphones, 72) metres by which each direction's path is shorter than in free field."""
    gains: Floats | None = None
    """From a calibration: the factors that give all microphones the same sensitivity."""

    @classmethod
    def from_spacing(cls, spacing: float) -> Microphones:
        """Describe two bare microphones, of which the left is the first channel."""
        return cls.from_positions([[0, checked_spacing(spacing) / 2], [0, -spacing / 2]], f"{100 * spacing:g} cm apart")

    @classmethod
    def from_positions(cls, positions: ArrayLike, name: str = "") -> Microphones:
        """Describe microphones at `positions` (n, 2) or (n, 3), in the order of their channels."""
        subject = name or "microphones"
        try:
            points = np.array(positions, float)
        except TypeError, ValueError:
            points = np.zeros(0)
        if points.ndim != 2 or points.shape[1] not in (2, 3) or not np.isfinite(points).all():
            raise RtlocError(f"{subject}: each position must be two or three numbers: x, y and maybe z")
        if not 2 <= len(points) <= MAX_MICROPHONES:
            raise RtlocError(f"{subject}: {len(points)} position(s) given, but rtloc takes 2 to {MAX_MICROPHONES}")
        points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
        microphones = cls(name or f"{len(points)} microphones", points, tuple(range(1, len(points) + 1)), len(points))
        if problem := microphones._problem():
            raise RtlocError(f"{subject}: {problem}")
        return microphones

    def _problem(self) -> str:
        size = self.distances.max()
        nearest = self.distances + np.diag(np.full(len(self), np.inf))
        if size > MAX_SIZE + _ROUNDING:
            return f"the array is {size:g} m across, and the limit is {MAX_SIZE:g} m. Give metres, not millimetres"
        if nearest.min() < _COINCIDENT:
            first, second = np.unravel_index(nearest.argmin(), nearest.shape)
            return f"microphones {first + 1} and {second + 1} are under 2 mm apart. Check their positions"
        if not self.usable.any():
            return f"no two microphones are {MIN_SPACING:g} to {MAX_SPACING:g} m apart in the horizontal plane"
        return ""

    def __len__(self) -> int:
        return len(self.positions)

    def on_channels(self, channels: tuple[int, ...], channel_count: int | None = None) -> Microphones:
        """Return the same microphones on other channels of a stream."""
        if len(channels) != len(self):
            raise RtlocError(f"{len(channels)} channels were chosen for {len(self)} microphones. Choose one for each")
        return replace(self, channels=channels, channel_count=channel_count or max(channels))

    def alone(self) -> Microphones:
        """Return the same microphones in a stream that has no other channel."""
        return self.on_channels(tuple(range(1, len(self) + 1)))

    @cached_property
    def columns(self) -> NDArray[np.intp] | None:
        """Each microphone's column in the stream, or None if they are all of its columns, in their order."""
        return None if self.channels == tuple(range(1, self.channel_count + 1)) else np.subtract(self.channels, 1)

    @cached_property
    def baselines(self) -> Floats:
        """(microphones, microphones, 3) the vector to each first microphone from each second."""
        return self.positions[:, None] - self.positions

    @cached_property
    def distances(self) -> Floats:
        """(microphones, microphones) in metres."""
        return np.linalg.norm(self.baselines, axis=2)

    @cached_property
    def usable(self) -> np.ndarray:
        """(microphones, microphones) whether two are far enough apart to show an azimuth, and near enough to pair."""
        horizontal = np.linalg.norm(self.baselines[..., :2], axis=2)
        return (horizontal >= MIN_SPACING - _ROUNDING) & (self.distances <= MAX_SPACING + _ROUNDING)

    @cached_property
    def line_facing(self) -> float | None:
        """If the usable pairs are parallel as seen from above, the azimuth at right angles to them; otherwise None."""
        return None if self.behind_the_ear else facing_of(self.baselines[self.usable])

    @property
    def directions(self) -> int:
        """How many directions the microphones tell apart: the half circle's 37, or the whole circle's 72."""
        return CIRCLE_DIRECTIONS if self.line_facing is None else DIRECTIONS

    def leads(self, azimuths: Floats, elevation: float = 0.0) -> Floats:
        """Return (microphones, azimuths) the metres by which a far source's sound reaches each microphone early."""
        azimuth, height = np.radians(azimuths), np.radians(elevation)
        towards = np.stack([np.cos(azimuth), np.sin(azimuth), np.full(len(azimuth), np.tan(height))]) * np.cos(height)
        leads = self.positions @ towards
        if self.corrections is not None:
            leads += [np.interp(azimuths, CIRCLE_AZIMUTHS, row, period=360) for row in self.corrections]
        return leads


def checked_spacing(spacing: float) -> float:
    """Refuse a distance between two bare microphones that the per-band networks cannot cover."""
    if not MIN_SPACING <= spacing <= MAX_SPACING:
        raise RtlocError(f"a spacing of {spacing:g} m is not supported. Give metres, {MIN_SPACING} to {MAX_SPACING}")
    return spacing


def facing_of(baselines: Floats) -> float | None:
    """If `baselines` (pairs, 3) are parallel as seen from above, return the azimuth at right angles to them."""
    horizontal = baselines[:, :2]
    across, along = np.linalg.eigh(horizontal.T @ horizontal)[1].T
    if np.abs(horizontal @ across).max() > max(_LEAST_WIDTH, _LEAST_WIDTH_SHARE * np.abs(horizontal @ along).max()):
        return None
    facing = 90 - (90 - np.degrees(np.arctan2(across[1], across[0])).round(3)) % 180
    return float(facing) if abs(facing) > _ALONG_Y_DEGREES else 0.0
