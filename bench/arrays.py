"""Any microphones: accuracy beside pyroomacoustics, measured devices before and after calibration, and a hop's time.

Run `python -m bench.arrays DATA OUTPUT [simulated] [pairs] [measured] [speed]`. It needs the `dev` extra.
"""

import argparse
import csv
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyroomacoustics

import rtloc
from rtloc import evaluation
from rtloc.calibration.fit import calibrate_microphones
from rtloc.calibration.takes import Take
from rtloc.evaluation.runner import Row
from rtloc.geometry.microphones import Microphones
from rtloc.grid import RATE, Floats, wrap
from rtloc.progress import quiet
from rtloc.scenes import protocol as protocols
from rtloc.scenes.arrays import ArrayRooms
from rtloc.scenes.corpus import read_sound
from rtloc.scenes.heads import Head
from rtloc.scenes.hearing_aids import measured_aids
from rtloc.scenes.measured_arrays import read_measured_array
from rtloc.scenes.protocol import Protocol
from rtloc.scenes.rooms import MeasuredRoom, convolve
from rtloc.training.bands.calibration import calibrate
from scripts.support.helpers import at_array, ring, sentence

ARRAYS = {
    "ring of 4": ring(4, 0.064),
    "ring of 6": ring(6, 0.064),
    "three uneven": np.array([[0.04, 0.005], [-0.025, 0.045], [-0.02, -0.035]]),
}
SPACINGS = (0.04, 0.058, 0.15)
MEASURED = ("microcone", "kinect", "line4_office", "ring8_small_room", "ring8_large_room")
MEASURED_RATIOS = (-5, 0, 5, 10, 15)
FFT_SIZE = 512

type ProtocolIn = Callable[..., Protocol]
"""Makes the protocol of one set's speech and maskers, from its places and, if they are given, its ratios."""


def peer(name: str, positions: Floats, audio: Floats, rate: int) -> float:
    """One of pyroomacoustics' estimators, on 300 to 3500 Hz of the whole scene and a grid of 2 degrees."""
    spectra = pyroomacoustics.transform.stft.analysis(audio, FFT_SIZE, FFT_SIZE // 2, np.hanning(FFT_SIZE))
    estimator = pyroomacoustics.doa.algorithms[name](
        positions.T, rate, FFT_SIZE, azimuth=np.radians(np.arange(0, 360, 2))
    )
    estimator.locate_sources(spectra.transpose(2, 1, 0), freq_range=[300, 3500])
    return float(np.degrees(estimator.azimuth_recon[0]))


def report(name: str, summary: list[Row], tolerance: int = 10) -> None:
    key = f"within_{tolerance}"
    for row in summary:
        if row["group"] in ("all", "up to 60 degrees", "-15 dB"):
            interval = f"{row[key]:.1f} ({row[key + '_low']:.1f} to {row[key + '_high']:.1f})"
            print(
                f"{name}, {row['system']}, {row['group']}: {interval}% of {row['scenes']} within {tolerance}",
                flush=True,
            )


def simulated(protocol_in: ProtocolIn, output: Path, scenes: int) -> None:
    for name, positions in ARRAYS.items():
        microphones = Microphones.from_positions(positions)
        peers = {each: partial(peer, each, positions) for each in ("NormMUSIC", "SRP")}
        rooms = protocol_in({"image sources": ArrayRooms(microphones)})
        methods = ["tracker", "nmf"]
        report(name, evaluation.evaluate_array(rooms, output / name, microphones, scenes, None, methods, peers))
        rooms = protocol_in({"image sources": ArrayRooms(microphones, elevation=45)})
        report(f"{name}, raised", evaluation.evaluate_array(rooms, output / f"{name}-raised", microphones, scenes))


def pairs(protocol_in: ProtocolIn, output: Path, scenes: int) -> None:
    """Score the shipped pair networks beside a network that is trained for each spacing, as `calibrate` does."""
    for spacing in SPACINGS:
        microphones = Microphones.from_spacing(spacing)
        name = microphones.name
        rooms = protocol_in({"image sources": ArrayRooms(microphones)})
        report(name, evaluation.evaluate_array(rooms, output / name, microphones, scenes))
        model = calibrate(rtloc.Model.load(), Head.bare(spacing), 0, 1.0, quiet)
        report(f"{name}, trained", evaluation.evaluate_array(rooms, output / f"{name}-trained", None, scenes, model))


def eight_takes(room: MeasuredRoom, data: Path) -> list[Take]:
    """Record a validation sentence from each of eight directions, as evenly spread as the measured ones allow."""
    rows = np.linspace(0, len(room.azimuths) - 1, 9 if np.ptp(room.azimuths) > 300 else 8)[-8:].round().astype(int)
    sentences = protocols.sounds_in(data / "speech" / "val")
    return [
        Take(path.name, room.azimuths[row], convolve(read_sound(path), room.impulses[row]).T, RATE)
        for row, path in zip(rows, sentences, strict=False)
    ]


def aids(data: Path) -> Iterator[MeasuredRoom]:
    """The measured hearing aids, as rooms of four channels."""
    yield replace(measured_aids(data / "heads" / "behind-the-ear"), name="KEMAR")
    for name in ("aids6_anechoic", "aids6_cafeteria"):
        yield read_measured_array(data / "arrays" / f"{name}.sofa", None, (1, 2, 5, 6))[1]


def measured(protocol_in: ProtocolIn, output: Path, scenes: int, data: Path) -> None:
    for name in MEASURED:
        nominal, room = read_measured_array(data / "arrays" / f"{name}.sofa")
        through = protocol_in({name: room}, MEASURED_RATIOS)
        report(f"{name}, nominal", evaluation.evaluate_array(through, output / name, nominal, scenes))
        model, _ = calibrate_microphones(rtloc.Model.load(), nominal, eight_takes(room, data))
        report(f"{name}, calibrated", evaluation.evaluate_array(through, output / f"{name}-fit", None, scenes, model))
    for room in aids(data):
        through = protocol_in({room.name: room}, MEASURED_RATIOS)
        report(room.name, evaluation.evaluate_array(through, output / room.name, "behind-the-ear", scenes), 15)
    folder = data / "recordings" / "respeaker-4-hat"
    with (folder / "truth.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            azimuth = rtloc.locate(folder / row["file"], microphones="respeaker-4-hat").overall_azimuth
            print(f"ReSpeaker, {row['file']}: {wrap(azimuth - float(row['azimuth'])):+.1f} degrees from its label")


def speed() -> None:
    """Time a hop of each set in turn, many times over, so that all meet the same load on the machine."""
    sets: dict[str, Any] = {
        "two ears": None,
        "a bare pair": 0.058,
        "three": ARRAYS["three uneven"],
        "a ring of 4": ARRAYS["ring of 4"],
    }
    sets |= {"behind-the-ear": "behind-the-ear"} | {f"a ring of {n}": ring(n, 0.1) for n in (6, 8, 16)}
    runs: dict[str, tuple[rtloc.Localizer, Floats, list[float]]] = {}
    for name, microphones in (sets | {"two ears with yaw": None}).items():
        localizer = rtloc.Localizer(RATE, microphones=microphones)
        positions = localizer.microphones.positions if localizer.microphones else ring(2, 0.25)
        blocks = at_array(sentence()[: 2 * RATE], 40, positions).reshape(-1, 160, len(positions))
        runs[name] = localizer, blocks, []
    for _ in range(30):
        for name, (localizer, blocks, times) in runs.items():
            for number, block in enumerate(blocks):
                yaw = 30 * np.sin(2 * np.pi * number / len(blocks)) if "yaw" in name else None
                start = time.perf_counter()
                localizer.process(block, yaw=yaw)
                times.append(time.perf_counter() - start)
    ears = np.median(runs["two ears"][2])
    for name, (_, _, times) in runs.items():
        print(f"{name}: {1e6 * np.median(times):.0f} us a hop, {np.median(times) / ears:.2f} times two ears")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("parts", nargs="*", default=["simulated", "pairs", "measured", "speed"])
    parser.add_argument("--scenes", type=int, default=420)
    parser.add_argument("--set", default="test")
    options = parser.parse_args()
    speech = protocols.sounds_in(options.data / "speech" / options.set)
    protocol_in = partial(Protocol, speech, protocols.standard_maskers(options.data, options.set))
    if "simulated" in options.parts:
        simulated(protocol_in, options.output, options.scenes)
    if "pairs" in options.parts:
        pairs(protocol_in, options.output, options.scenes)
    if "measured" in options.parts:
        measured(protocol_in, options.output, options.scenes, options.data)
    if "speed" in options.parts:
        speed()


if __name__ == "__main__":
    main()
