"""`rtloc calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from rtloc.cli.options import ModelOption, SeedOption
from rtloc.cli.terminal import progress, say, table
from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.io.output import check_folder


def calibrate(
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The new model folder.")],
    head: Annotated[
        Path | None,
        typer.Argument(metavar="[HEAD.sofa]", help="A SOFA file with the impulse responses of your head or device."),
    ] = None,
    spacing: Annotated[
        float | None,
        typer.Option(metavar="METRES", help="Distance between two bare microphones, in place of a SOFA file."),
    ] = None,
    model: ModelOption = "default",
    seed: SeedOption = 0,
    effort: Annotated[
        float, typer.Option(min=0.01, max=4, metavar="X", help="Multiply the length of the training by this factor.")
    ] = 1.0,
) -> None:
    """Fit a model to your own head, or to two bare microphones.

    Example: rtloc calibrate --spacing 0.10 --output my-robot
    """
    if (head is None) == (spacing is None):
        raise RtlocError("give either a SOFA file of your head, or --spacing METRES for two bare microphones")
    check_folder(output)
    require("train")
    from rtloc.model.model import Model
    from rtloc.scenes.heads import Head

    base = Model.load(model)
    ears = Head.read(head) if head else Head.bare(spacing or 0)
    from rtloc.training.bands import calibration

    with progress() as report:
        fitted = calibration.calibrate(base, ears, seed, effort, report)
        fitted.save(output)
        scores = {
            "before": calibration.accuracy(base, ears, report),
            "after": calibration.accuracy(fitted, ears, report),
        }
    rows = [
        [name, f"{s['exact']:.0f}%", f"{s['within_5']:.0f}%", f"{s['mean_error']:.1f}°"] for name, s in scores.items()
    ]
    print(table([[ears.name, "exact", "within 5°", "mean error"], *rows]))
    say(f"those figures are from simulated rooms. Wrote {output}; use it with --model {output}")
