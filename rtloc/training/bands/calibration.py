"""Fitting a model's per-band network to one head or pair of microphones, from synthesized sound alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from rtloc.frontend import band_network
from rtloc.grid import RATE, grid_error
from rtloc.localization.localizer import locate
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes import synthesis
from rtloc.scenes.heads import Head
from rtloc.scenes.protocol import MADE_MASKERS, Protocol
from rtloc.training.bands.dataset import DrawParts, anechoic_parts, collect, room_parts
from rtloc.training.bands.network import Shape, fit_bands
from rtloc.training.sounds import Sounds

SHAPE = Shape((48, 48), groups=(8, 1, 1))
CHECK_SCENES = 200


@dataclass(frozen=True)
class Design:
    """A per-band network's layers, the scenes that it learns from, and how many cue sets it reads."""

    shape: Shape
    draw: DrawParts
    cue_sets: int


CALIBRATED = Design(SHAPE, room_parts, 2)
REAL_LIFE = Design(SHAPE, partial(room_parts, behind=0.15, anechoic=0.2, harsh=0.35), 2)
PAPER = Design(Shape((128, 128), groups=(32, 32, 32), sigmoid=True), anechoic_parts, 1)


@dataclass(frozen=True)
class Size:
    """The amount of training of a per-band network."""

    examples: int
    steps: int


_EXAMPLES = 150_000
_STEPS = 5_000


def fit_network(
    model: Model,
    heads: Sequence[Head],
    sounds: Sounds,
    size: Size,
    seed: int,
    report: Report,
    checkpoint: Path | None = None,
    design: Design = CALIBRATED,
) -> Model:
    """Return the model with a new per-band network for these heads."""
    examples = collect(design.draw, heads, sounds, design.cue_sets, size.examples, seed, report)
    graph = fit_bands(examples, design.shape, size.steps, seed, checkpoint, report)
    return band_network.SPEC.install(model, graph)


def calibrate(model: Model, head: Head, seed: int, effort: float, report: Report) -> Model:
    """Return the model with a per-band network for one head. Its other networks and its NMF stay as they are."""
    size = Size(max(round(_EXAMPLES * effort), 100), max(round(_STEPS * effort), 2))
    torch.set_num_threads(1)
    fitted = fit_network(model.as_base(), [head], Sounds(), size, seed, report)
    # The confidence is lowered at the sides only because the head is unknown. After calibration it is known.
    settings = {method: replace(chosen, confidence_side=0.0) for method, chosen in model.settings.items()}
    provenance = {"head": head.name, "seed": seed, "effort": effort}
    return fitted.updated(settings=settings, training={"calibration": provenance})


def accuracy(model: Model, head: Head, report: Report, scenes: int = CHECK_SCENES) -> dict[str, float]:
    """Measure the percentage of exact answers, the percentage within 5 degrees, and the mean error for one head.

    The scenes are in simulated rooms, and were not used in training. The talker is synthesized, and a noise from
    another direction is 5 dB weaker.
    """
    protocol = Protocol(synthesis.syllables, MADE_MASKERS, {head.name: [head]}, ratios=(5,))
    method = "tracker" if "tracker" in model.settings else "nmf"
    errors = np.zeros(scenes)
    for number in range(scenes):
        scene = protocol.scene(number)
        estimate = locate(scene.audio, RATE, model, method, check_channels=False).overall_azimuth
        errors[number] = grid_error(estimate, scene.azimuth)
        report("Measuring accuracy", number + 1, scenes)
    return {"exact": 100 * np.mean(errors == 0), "within_5": 100 * np.mean(errors <= 5), "mean_error": errors.mean()}
