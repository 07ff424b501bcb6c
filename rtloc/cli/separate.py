"""`rtloc separate`."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtloc.cli import options
from rtloc.cli.folders import for_each_recording
from rtloc.cli.terminal import progress
from rtloc.errors import RtlocError
from rtloc.io.files import input_path, is_folder, name_of
from rtloc.io.output import check_folder, new_folder
from rtloc.io.prefetch import cores
from rtloc.io.text import printable

if TYPE_CHECKING:
    from rtloc.dsp.channel_correction import Mend
    from rtloc.grid import Floats
    from rtloc.io.audio import Recording
    from rtloc.separation.separator import Plan


def separate(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A two-ear recording, a folder of them, or - for standard input.")
    ],
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder for the sources.")],
    sources: Annotated[int, typer.Option(metavar="N", help="How many talkers, 2 to 4.")] = 2,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="Separation method: refined, binaural+bss or binaural.")
    ] = "refined",
    mode: Annotated[
        str, typer.Option(metavar="NAME", help="How the EM algorithm models the binaural cues: 00, 11 or omega.")
    ] = "omega",
    garbage: Annotated[bool, typer.Option(help="Model reverberation as an extra source.")] = True,
    plot: Annotated[Path | None, typer.Option(metavar="PICTURE", help="Draw the masks (.png, .svg, .pdf).")] = None,
    overwrite: options.OverwriteOption = False,
    channels: options.ChannelsOption = None,
    model: options.ModelOption = "default",
    invert: options.InvertOption = False,
    delay: options.DelayOption = 0,
    gain: options.GainOption = 0,
    check_channels: options.CheckChannelsOption = True,
) -> None:
    """Separate the talkers of a recording.

    Each talker is written to a stereo file, in order from left to right.

    Example: rtloc separate meeting.flac --sources 2 --output talkers
    """
    ears, path = options.parse_channels(channels), input_path(file)
    check_folder(output)
    if plot and is_folder(path):
        raise RtlocError("--plot draws one recording's masks. Name one file, or leave it out")
    if plot:
        options.check_plot(plot, [path], overwrite, folder_comes=plot.parent.resolve() == output.resolve())
    from rtloc.dsp.channel_correction import Mend
    from rtloc.model.model import Model
    from rtloc.separation.separator import Plan

    plan = Plan(sources, method, mode, garbage, Model.load(model), check_channels)
    run = partial(_separate_file, plan, ears, Mend(invert, delay, gain), plot)
    if is_folder(path):
        for_each_recording(path, output, "", run)
    else:
        run(path, output)


def _separate_file(
    plan: "Plan", ears: tuple[int, int] | None, mend: "Mend", plot: Path | None, file: Path, output: Path
) -> None:
    from rtloc.dsp.channel_correction import Mender
    from rtloc.io.audio import open_recording
    from rtloc.io.decoder import rereadable
    from rtloc.io.writing import new_audio
    from rtloc.localization.summary import direction
    from rtloc.separation.separator import Separator

    if plot:
        from rtloc.plots.masks import MaskPicture
    with ExitStack() as stack:
        report = stack.enter_context(progress())
        stored = stack.enter_context(rereadable(file))  # separation reads its input twice
        first, second = (
            stack.enter_context(open_recording(stored, ears, check, name_of(file)))
            for check in (plan.check_channels, False)
        )
        rate = first.sample_rate

        def pieces(recording: "Recording", stage: str) -> Iterator["Floats"]:
            mender = Mender(mend, rate)
            for second_number, piece in enumerate(recording.blocks(1, quietly=recording is first)):
                report(stage, second_number, recording.seconds or 0)
                yield mender.process(piece)

        separator = Separator(plan, pieces(first, "Finding the talkers"), rate, first.name, first.channels)
        draft = stack.enter_context(new_folder(output))
        names = [f"source-{number + 1}.wav" for number in range(len(separator.azimuths))]
        writers = [stack.enter_context(new_audio(draft / name, rate)) for name in names]
        picture = MaskPicture(separator.stft.count(separator.frames)) if plot else None
        workers = cores(min(4, 192_000 // rate))  # each holds a block, which grows with the rate
        for sounds, masks in separator.blocks(pieces(second, "Separating"), workers):
            for write, sound in zip(writers, sounds, strict=True):
                write(sound)
            if picture:
                picture.add(masks)
        rows = (f"{name},{azimuth:z.1f}\n" for name, azimuth in zip(names, separator.azimuths, strict=True))
        (draft / "azimuths.csv").write_text("file,azimuth\n" + "".join(rows), encoding="utf-8")
    for name, azimuth in zip(names, separator.azimuths, strict=True):
        print(f"{printable(output / name)}  {direction(azimuth)}")
    if plot and picture:
        picture.save(first.name, separator.azimuths, separator.frames / rate, separator.stft.frequencies[-1], plot)
