"""`rtloc calibrate`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtloc.cli import options
from rtloc.cli.terminal import hush_libraries, progress, say, table
from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.io.files import input_path
from rtloc.io.output import check_folder
from rtloc.io.text import printable

if TYPE_CHECKING:
    from rtloc.calibration.takes import Take
    from rtloc.geometry.microphones import Microphones
    from rtloc.model.model import Model
    from rtloc.scenes.heads import Head


def calibrate(
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="The new model folder.")],
    head: Annotated[
        Path | None,
        typer.Argument(metavar="[HEAD.sofa]", help="A SOFA file with the impulse responses of your head or array."),
    ] = None,
    recording: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIRECTION=FILE",
            help="Speech from a direction: degrees, or ahead, left, right or behind. Repeat it for each direction.",
        ),
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Guide you through making those recordings now.")] = False,
    radius: Annotated[float | None, typer.Option(metavar="METRES", help="Radius of a spherical head.")] = None,
    spacing: Annotated[
        float | None, typer.Option(metavar="METRES", help="Distance between two bare microphones, to train for.")
    ] = None,
    microphones: options.MicrophonesOption = None,
    channels: options.MicrophoneChannelsOption = None,
    device: options.DeviceOption = None,
    host_api: options.HostApiOption = None,
    input: Annotated[
        str | None, typer.Option(metavar="FILE", help="With --live, read this file in place of a device.")
    ] = None,
    model: options.ModelOption = "default",
    seed: options.SeedOption = 0,
    effort: Annotated[
        float, typer.Option(min=0.01, max=4, metavar="X", help="Multiply the length of the training by this factor.")
    ] = 1.0,
) -> None:
    """Fit a model to your own head or microphones.

    Example: rtloc calibrate --microphones respeaker-usb --live --output my-robot
    """
    if sum([head is not None, bool(recording), live, radius is not None, spacing is not None]) != 1:
        raise RtlocError("give either a SOFA file, or one of --recording, --live, --radius and --spacing")
    if not live and (device or host_api or input):
        raise RtlocError("--device, --host-api and --input are for --live")
    check_folder(output)
    from rtloc.calibration import takes
    from rtloc.frontend.microphones import resolve_microphones
    from rtloc.model.model import Model

    base = Model.load(model)
    nominal = resolve_microphones(microphones, base)
    chosen = options.parse_microphone_channels(channels)
    if recording:
        _fit(base, *takes.from_files(recording, nominal, chosen), output)
    elif live:
        from rtloc.live.guided import record_takes
        from rtloc.live.live_localizer import new_source

        hush_libraries()
        file = None if input is None else input_path(input)
        with closing(new_source(device, host_api, chosen, input=file, microphones=nominal, recognises=True)) as source:
            recorded = record_takes(source, say)
        _fit(base, *recorded, output)
    elif head and (nominal or takes.is_array(head)):
        _fit(base, *takes.from_sofa(head, nominal, chosen), output)
    elif nominal or chosen:
        raise RtlocError("--microphones and --channels are for recordings and for arrays")
    else:
        require("train")
        _train(base, _ears(head, radius, spacing), seed, effort, output)


def _ears(head: Path | None, radius: float | None, spacing: float | None) -> Head:
    from rtloc.geometry.microphones import checked_spacing
    from rtloc.scenes.heads import MAX_RADIUS, MIN_RADIUS, Head

    if head:
        return Head.read(head)
    if radius is None:
        return Head.bare(checked_spacing(spacing or 0))
    if not MIN_RADIUS <= radius <= MAX_RADIUS:
        raise RtlocError(f"a radius of {radius:g} m is not supported. Give metres, {MIN_RADIUS} to {MAX_RADIUS}")
    return Head.sphere(radius)


def _fit(base: Model, nominal: Microphones, takes: list[Take], output: Path) -> None:
    from rtloc.calibration.fit import calibrate_microphones

    with progress() as report:
        fitted, errors = calibrate_microphones(base, nominal, takes, report)
    fitted.save(output)
    rows = [[name, f"{each.mean():.1f}°", f"{each.max():.1f}°"] for name, each in errors._asdict().items()]
    print(table([[printable(nominal.name), "mean error", "largest"], *rows]))
    say(f"those figures are from the {len(takes)} fitted recordings. Wrote {output}; use it with --model {output}")


def _train(base: Model, ears: Head, seed: int, effort: float, output: Path) -> None:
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
