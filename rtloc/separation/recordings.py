"""Separating a file of any length into files, in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.grid import Floats
from rtloc.io.audio import Recording, open_recording
from rtloc.io.decoder import rereadable
from rtloc.io.files import name_of
from rtloc.io.output import new_folder
from rtloc.io.prefetch import cores
from rtloc.io.writing import new_audio
from rtloc.progress import Report, quiet
from rtloc.separation.separator import Plan, Separator

_MOST_WORKERS = 4
# The limit on workers times sample rate. Each worker holds a block, whose size grows with the sample rate.
_MOST_SAMPLES_PER_SECOND = 192_000


def source_names(count: int) -> list[str]:
    """Name the files of the sources, from left to right."""
    return [f"source-{number + 1}.wav" for number in range(count)]


def separate_file(
    plan: Plan,
    file: Path,
    output: Path,
    channels: tuple[int, int] | None,
    mend: Mend,
    report: Report = quiet,
    on_masks: Callable[[Floats], None] | None = None,
) -> Separator:
    """Write the sources and their azimuths into the new folder `output`, and return the fitted separator.

    `on_masks` is called with each block's masks (sources, bins, frames).
    """

    def pieces(recording: Recording, stage: str, quietly: bool) -> Iterator[Floats]:
        corrector = ChannelCorrector(mend, recording.sample_rate)
        for seconds, piece in enumerate(recording.blocks(1, quietly)):
            report(stage, seconds, recording.seconds or 0)
            yield corrector.process(piece)

    with ExitStack() as stack:
        stored = stack.enter_context(rereadable(file))  # separation reads its input twice
        first = stack.enter_context(open_recording(stored, channels, plan.check_channels, name_of(file)))
        second = stack.enter_context(open_recording(stored, channels, False, name_of(file)))
        rate = first.sample_rate
        separator = Separator(plan, pieces(first, "Finding the talkers", True), rate, first.name, first.channels)

        draft = stack.enter_context(new_folder(output))
        names = source_names(len(separator.azimuths))
        writers = [stack.enter_context(new_audio(draft / name, rate)) for name in names]
        workers = cores(min(_MOST_WORKERS, _MOST_SAMPLES_PER_SECOND // rate))
        for sounds, masks in separator.blocks(pieces(second, "Separating", False), workers):
            for write, sound in zip(writers, sounds, strict=True):
                write(sound)
            if on_masks:
                on_masks(masks)
        rows = (f"{name},{azimuth:z.1f}\n" for name, azimuth in zip(names, separator.azimuths, strict=True))
        (draft / "azimuths.csv").write_text("file,azimuth\n" + "".join(rows), encoding="utf-8")
    return separator
