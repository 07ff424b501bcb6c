"""Source detection: a first pass that finds the sources' directions, and a bounded sample in which each is clear."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from rtloc.dsp.peaks import local_maxima
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.frontend import FrontEnd
from rtloc.grid import AZIMUTHS, BANDS, DIRECTIONS, FRAME_CUES, Floats
from rtloc.localization.advice import ConditionLog
from rtloc.localization.directions import best_azimuth
from rtloc.localization.estimates import Estimates
from rtloc.localization.tracker.tracker import Tracker
from rtloc.model.model import Model

_WHOLE_SAMPLE_SECONDS = 12  # a recording up to this long is used whole as the sample
_PIECES_PER_DIRECTION = 4
_NEIGHBOURS = (np.abs(np.subtract.outer(AZIMUTHS, AZIMUTHS)) <= 5).astype(np.float32)
_SINES = np.sin(np.radians(AZIMUTHS))
# Distances are between the sines of two azimuths. The least is 10 degrees in front, and over 30 at the side.
_LEAST_DISTANCE = 0.16
_SAFE_DISTANCE = 0.45  # a nearer peak counts for less, since it may be the same talker after a turn of the head
# A second source needs this share of the strongest support. A third needs half as much, and a fourth a third as much.
_LEAST_SUPPORT = 0.035


@dataclass(frozen=True)
class Piece:
    """A second of audio, and what the front end found in it."""

    number: int
    audio: Floats
    posterior: Floats
    """(hops, 37, bands)."""
    support: Floats
    """(37,) the support for a source at each direction, in hops."""


@dataclass(frozen=True)
class Detection:
    """What the first pass found."""

    azimuths: Floats
    """The sources' azimuths, from left to right. There may be fewer than were asked for."""
    sample: Floats
    """(frames, 2) the pieces of the recording in which the sources are clearest."""
    posterior: Floats
    """(hops, 37, bands) of the sample."""
    frames: int
    """The length of the whole recording."""
    offset: Floats
    """(2,) the recording's DC offset, which has not been removed from the sample."""


def _support(evidence: Evidence, presence: Floats) -> Floats:
    """Sum the support for each direction: the tracker's presence, plus the bands' agreement on any sound."""
    logits = 3 * np.log(evidence.posterior[:, FRAME_CUES] + 1e-3).mean(axis=2)
    posterior = special.softmax(logits, axis=1)
    clarity = (posterior @ _NEIGHBOURS).max(axis=1) ** 4
    return evidence.hops["has_signal"] @ (np.square(presence) + 2 * (clarity[:, None] * posterior) @ _NEIGHBOURS)


def _analyse(pieces: Iterable[Floats], front_end: FrontEnd, tracker: Tracker, log: ConditionLog) -> Iterable[Piece]:
    for number, audio in enumerate(pieces):
        support = np.zeros(DIRECTIONS)
        posteriors = [np.zeros((0, DIRECTIONS, BANDS), np.float32)]
        for evidence in front_end.push(audio):
            tracked = tracker.track(evidence)
            log.add(Estimates(tracked.results))
            support += _support(evidence, tracked.presence)
            posteriors.append(evidence.posterior[:, FRAME_CUES].copy())
        yield Piece(number, audio, np.concatenate(posteriors), support)


def _peaks(support: Floats, strongest: Floats, count: int) -> list[int]:
    """Choose up to `count` directions by their total `support`. Each must also stand out in its `strongest` pieces."""
    found: list[int] = []
    candidates = local_maxima(support)
    while (
        len(found) < count
        and (clear := candidates * (strongest >= _LEAST_SUPPORT / max(len(found), 1) * strongest.max())).any()
    ):
        found.append(int(clear.argmax()))
        distance = np.abs(_SINES - _SINES[found[-1]])
        candidates *= (distance >= _LEAST_DISTANCE) * np.clip((distance / _SAFE_DISTANCE) ** 3, 0.25, 1)
    return sorted(found, reverse=True)


def detect_sources(
    pieces: Iterable[Floats], sample_rate: int, model: Model, count: int, check_channels: bool, log: ConditionLog
) -> Detection:
    """Find up to `count` sources in audio that comes in pieces (frames, 2) of a second. Memory stays bounded.

    The conditions of the input's channels are added to `log`.
    """
    support = np.zeros(DIRECTIONS)
    frames = 0
    total = np.zeros(2)
    all_pieces: list[Piece] = []  # stays empty once the recording is too long to be the sample
    best: list[list[Piece]] = [[] for _ in range(DIRECTIONS)]
    for piece in _analyse(pieces, FrontEnd(model, sample_rate, check_channels), Tracker(model), log):
        support += piece.support
        frames += len(piece.audio)
        total += np.ones(len(piece.audio)) @ piece.audio
        all_pieces = [*all_pieces, piece] if piece.number < _WHOLE_SAMPLE_SECONDS else []
        for d, kept in enumerate(best):
            kept[:] = sorted([*kept, piece], key=lambda each: -each.support[d])[:_PIECES_PER_DIRECTION]
    found = _peaks(support, np.array([sum(each.support[d] for each in kept) for d, kept in enumerate(best)]), count)
    clearest = {piece.number: piece for d in found for piece in best[d]}
    chosen = all_pieces or [clearest[number] for number in sorted(clearest)]
    return Detection(
        np.array([best_azimuth(support * (np.abs(AZIMUTHS - AZIMUTHS[d]) <= 10)) for d in found]),
        np.concatenate([np.zeros((0, 2), np.float32), *(piece.audio for piece in chosen)]),
        np.concatenate([np.zeros((0, DIRECTIONS, BANDS), np.float32), *(piece.posterior for piece in chosen)]),
        frames,
        (total / max(frames, 1)).astype(np.float32),
    )
