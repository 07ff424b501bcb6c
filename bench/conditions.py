"""How surely faults of the input are found, and how often sound input is taken for faulty.

    python -m bench.conditions DATA --set val    # to choose thresholds
    python -m bench.conditions DATA              # to report

The real recordings are validation data, and are the same in both. `--board-model` adds a model that is calibrated for
8.1 cm, as `rtloc calibrate --spacing 0.081` makes it.
"""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import rtloc
from bench.condition_scenes import FAULTS, Scenes
from rtloc.cli.terminal import table
from rtloc.grid import HOPS_PER_SECOND, RATE, Floats

_GRACE_HOPS = 3 * HOPS_PER_SECOND


def _faulty(name: str, scenes: Iterable[Floats], model: Path | None = None) -> list[str]:
    results = [rtloc.locate(audio, RATE, model)[_GRACE_HOPS:] for audio in scenes]
    hops = rtloc.Estimates.concatenate(results)
    endings = sum(np.count_nonzero((each.condition[1:] == "ok") & (each.condition[:-1] != "ok")) for each in results)
    confident, found = np.mean(hops.active & (hops.confidence > 0.5)), np.mean(hops.condition != "ok")
    return [name, str(len(results)), f"{100 * confident:.1f}", f"{100 * found:.1f}", str(endings)]


def _sound(name: str, scenes: Iterable[Floats], model: Path | None = None) -> list[str]:
    conditions = [rtloc.locate(audio, RATE, model).condition for audio in scenes]
    return [name, str(len(conditions)), f"{100 * np.mean(np.concatenate(conditions) != 'ok'):.2f}"]


def main(
    data: Path,
    split: Annotated[str, typer.Option("--set")] = "test",
    scenes: int = 200,
    board_model: Path | None = None,
) -> None:
    """Print both tables."""
    made, numbers = Scenes(data, split), range(scenes)
    boards = [*made.respeaker(diagonal=True), *made.respeaker(diagonal=False)]
    faulty = [_faulty(name, map(partial(made.faulty, fault), numbers)) for name, fault in FAULTS.items()]
    rng = np.random.default_rng(0)
    faulty.append(
        _faulty("LOCATA with each of those", (f(x, rng) for f in FAULTS.values() for x in made.locata(False)))
    )
    for low, high in ((4, 9), (10, 14)):
        bare = map(partial(made.bare, (low / 100, high / 100)), numbers)
        faulty.append(_faulty(f"bare microphones {low} to {high} cm apart", bare))
    faulty.append(_faulty("pairs of a real ReSpeaker", boards))

    sound = [_sound(name, each) for name, each in made.simulated(5 * scenes, scenes).items()]
    sound += [_sound("LOCATA", made.locata(False)), _sound("LOCATA with real ambience", made.locata(True))]
    if board_model:
        faulty.append(_faulty("a head, with the 8.1 cm model", map(partial(made.talkers, 1), numbers), board_model))
        sound.append(_sound("pairs of a real ReSpeaker, with the 8.1 cm model", boards, board_model))
    print(table([["after 3 s of speech", "scenes", "% confident", "% with a condition", "times it ended"], *faulty]))
    print("\n" + table([["sound input", "scenes", "% with a condition"], *sound]))


if __name__ == "__main__":
    typer.run(main)
