"""`rtloc demo`."""

import json
import time
from math import isnan
from pathlib import Path
from typing import Annotated

import typer

from rtloc.cli.options import MethodOption, ModelOption, OverwriteOption, PlotOption, check_plot
from rtloc.demo import CLIP, TRUTH
from rtloc.io.output import check_folder, new_folder
from rtloc.io.text import printable

_HOPS_PER_LINE = 40
_DEGREES_PER_COLUMN = 5


def demo(
    model: ModelOption = "default",
    method: MethodOption = "tracker",
    plot: PlotOption = None,
    overwrite: OverwriteOption = False,
    output: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write the clip before and after the hearing aid.")
    ] = None,
) -> None:
    """Run the localizer on a packaged clip.

    The clip has a talker under a louder noise. The estimate is shown beside the truth.

    Example: rtloc demo --output listen
    """
    if output:
        check_folder(output)
    if plot:
        check_plot(plot, [], overwrite)
    import numpy as np

    from rtloc.grid import grid_error
    from rtloc.io.audio import read_audio
    from rtloc.localization.localizer import locate
    from rtloc.localization.summary import direction

    truth = json.loads(TRUTH.read_bytes())
    masker = truth["masker"]
    audio, rate = read_audio(CLIP)
    locate(audio[:rate], rate, model, method)  # loads the model and the kernels, which the timing leaves out
    start = time.perf_counter()
    estimates = locate(audio, rate, model, method)
    speed = len(audio) / rate / (time.perf_counter() - start)

    true = np.full(len(estimates), np.nan)
    for part in truth["talker"]:
        true[(part["start"] <= estimates.time) & (estimates.time <= part["end"])] = part["azimuth"]
    print(f"A talker changes place twice in a reverberant room. A noise {masker['level']} dB louder plays throughout.")
    print("T true talker   o estimate   @ both   N noise\n")
    print(f" time  {'left':<16}ahead{'right':>16}  {'truth':>12}  {'estimate':>12}  confidence")
    for hop in range(_HOPS_PER_LINE - 1, len(estimates), _HOPS_PER_LINE):
        found = estimates.azimuth[hop] if estimates.active[hop] else np.nan
        words = ["-" if isnan(angle) else direction(angle) for angle in (true[hop], found)]
        confidence = "" if isnan(found) else f"{estimates.confidence[hop]:.2f}"
        line = f"{estimates.time[hop]:5.1f}  {_strip(masker['azimuth'], true[hop], found)}"
        print(f"{line}  {words[0]:>12}  {words[1]:>12}  {confidence:>10}".rstrip())
    correct = grid_error(estimates.azimuth, true)[np.isfinite(true)] <= 5
    print(
        f"\nWithin 5 degrees on {correct.mean():.0%} of the talker's {len(correct)} hops, "
        f"at {speed:.0f} times real time."
    )
    if output:
        from rtloc.aid.hearing_aid import HearingAid
        from rtloc.io.writing import new_audio

        with new_folder(output) as draft:
            for name, strength in (("before.wav", 0), ("after.wav", 1)):  # both through the limiter, to compare fairly
                with new_audio(draft / name, rate) as write:
                    write(HearingAid(rate, model, strength).process(audio))
        print(f"With earphones, compare before.wav and after.wav in {printable(output)}: the hearing aid, off and on.")
    print("Next, on a recording of your own: rtloc locate FILE")

    if plot:
        from rtloc.plots.direction import Trace, plot_traces

        trace = Trace(f"A talker under a noise {masker['level']} dB louder")
        trace.add(estimates)
        trace.truth = [("true talker", part["start"], part["end"], part["azimuth"]) for part in truth["talker"]]
        trace.truth.append(("masker", 0, len(audio) / rate, masker["azimuth"]))
        plot_traces([trace], plot)


def _strip(masker: float, talker: float, estimate: float) -> str:
    """Draw the frontal half circle as a row of letters, with the listener's left on the left."""
    row = ["."] * (180 // _DEGREES_PER_COLUMN + 1)
    for azimuth, letter in ((masker, "N"), (talker, "T"), (estimate, "o")):
        if not isnan(azimuth):
            column = round((90 - azimuth) / _DEGREES_PER_COLUMN)
            row[column] = "@" if row[column] == "T" else letter
    return "".join(row)
