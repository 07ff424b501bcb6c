"""The peers on the scenes of `rtloc evaluate`.

    python -m bench.accuracy DATA OUTPUT

Each peer is calibrated on the test head's own anechoic responses, with validation speech, and gets the best of five
frequency ranges on validation maskers in the test rooms. The default model has seen neither head nor rooms.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from bench.peers import BANDS_TRIED, Peer
from rtloc.cli.scores import score_tables
from rtloc.cli.terminal import progress
from rtloc.evaluation import Workers, evaluate, sounds_in, standard
from rtloc.grid import RATE, grid_error
from rtloc.scenes.protocol import standard_maskers


def main(data: Path, output: Path, scenes: int = 2800) -> None:
    """Calibrate, choose, and score."""
    test = standard(data, "test")
    trial = replace(test, speech=sounds_in(data / "speech" / "val"), maskers=standard_maskers(data, "val"))
    anechoic = replace(trial, places={"anechoic": test.places["anechoic"]})
    tried = [trial.scene(number) for number in range(trial.cycle)]
    peers = {}
    for name, algorithm in (("SRP-PHAT", "SRP"), ("NormMUSIC", "NormMUSIC")):
        candidates = [Peer(algorithm, band).calibrated(anechoic) for band in BANDS_TRIED]
        scores = [np.mean([grid_error(peer(s.audio, RATE), s.azimuth) <= 5 for s in tried]) for peer in candidates]
        peers[name] = candidates[int(np.argmax(scores))]
        print(f"{name}: {peers[name].band} Hz")
    with progress() as report:
        print(
            score_tables(evaluate(test, output, scenes, methods=[], localizers=peers, workers=Workers(report=report)))
        )


if __name__ == "__main__":
    typer.run(main)
