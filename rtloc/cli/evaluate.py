"""`rtloc evaluate`."""

import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtloc.cli import options
from rtloc.cli.options import DataOption, ModelOption, SeedOption, needed_data
from rtloc.cli.scores import aid_tables, array_table, measures_table, score_tables, separation_tables
from rtloc.cli.terminal import progress, say
from rtloc.errors import RtlocError

if TYPE_CHECKING:
    from rtloc.geometry.microphones import Microphones
    from rtloc.scenes.protocol import Place


class Measure(StrEnum):
    localization = "localization"
    tracking = "tracking"
    endurance = "endurance"
    separation = "separation"
    aid = "aid"
    array = "array"
    turning = "turning"


class Split(StrEnum):
    test = "test"
    val = "val"


def _folder(text: str) -> Any:
    return typer.Option(metavar="FOLDER", help=text)


def evaluate(
    output: Annotated[
        Path, _folder("The folder for the scores and the plots. The same command resumes an interrupted run there.")
    ],
    data: DataOption = None,
    split: Annotated[
        Split, typer.Option("--set", help="Use the data folder's test set or its validation set.")
    ] = Split.test,
    measure: Annotated[
        Measure,
        typer.Option(
            help="What to score: one direction for each scene (localization), every hop (tracking), "
            "an hour-long stream (endurance), separation, the hearing aid, any microphones (array), "
            "or a turning head."
        ),
    ] = Measure.localization,
    model: ModelOption = "default",
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A method to score, including oracle and tracker-without-nmf. "
            "Repeat it for several. [default: all, for localization, or else tracker]",
        ),
    ] = None,
    scenes: Annotated[
        int | None, typer.Option(metavar="N", help="Number of scenes. [default: depends on --measure]")
    ] = None,
    speech: Annotated[Path | None, _folder("Use these sentences in place of the data folder's speech.")] = None,
    maskers: Annotated[list[Path] | None, _folder("Sounds of one kind of masker. Repeat it for several kinds.")] = None,
    rooms: Annotated[Path | None, _folder("SOFA files of measured rooms, or one such file.")] = None,
    heads: Annotated[Path | None, _folder("SOFA files of heads to put in simulated rooms, or one such file.")] = None,
    spacing: Annotated[
        float | None, typer.Option(metavar="METRES", help="Simulate two bare microphones this far apart.")
    ] = None,
    microphones: options.MicrophonesOption = None,
    channels: options.MicrophoneChannelsOption = None,
    elevation: Annotated[
        float | None, typer.Option(min=0, max=60, metavar="DEGREES", help="Raise all sources above a simulated array.")
    ] = None,
    ratio: Annotated[
        list[float] | None,
        typer.Option(
            metavar="DB",
            help="Target-to-masker ratio. Repeat it for several. [default: -15 to 15, or -5 to 5 for the aid]",
        ),
    ] = None,
    talkers: Annotated[
        int, typer.Option(min=2, max=4, metavar="N", help="Number of talkers in each mixture to separate.")
    ] = 2,
    shoebox: Annotated[
        bool, typer.Option("--shoebox", help="Score separation against T60, in the room of Alinaghi et al. (2011).")
    ] = False,
    seed: SeedOption = 0,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Number of worker processes. [default: one for each core]")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Score localization, separation or the hearing aid.

    The scenes are seeded, so the same command gives the same scores.

    Example: rtloc evaluate --data DATA --output runs/default
    """
    from rtloc import evaluation
    from rtloc.frontend.microphones import resolve_microphones
    from rtloc.geometry.microphones import checked_spacing
    from rtloc.model.model import Model
    from rtloc.scenes import protocol as protocols
    from rtloc.scenes.heads import Head

    loaded = Model.load(model)
    if measure is not Measure.separation and (shoebox or talkers != 2):
        raise RtlocError("--talkers and --shoebox are for --measure separation")
    if measure is Measure.separation and (maskers or ratio):
        raise RtlocError("--measure separation mixes equally loud talkers. It takes no --maskers or --ratio")
    if measure is Measure.aid and method:
        raise RtlocError("--measure aid takes no --method: the aid always runs the tracker")
    if measure in (Measure.tracking, Measure.endurance, Measure.turning) and len(method or []) > 1:
        raise RtlocError(f"--measure {measure} takes one --method at a time")
    if measure is not Measure.array and (microphones or channels or elevation is not None):
        raise RtlocError("--microphones, --channels and --elevation are for --measure array")
    if measure is Measure.turning and (rooms or ratio or spacing is not None):
        raise RtlocError("--measure turning has its own rooms and ratio, around heads. Give only --heads")
    kinds: dict[str, protocols.MaskerKind] = {f.resolve().name: protocols.sounds_in(f) for f in maskers or []}
    if len(kinds) < len(maskers or []):
        raise RtlocError("two --maskers folders have the same name, which labels their scores. Rename one")
    if measure is Measure.separation:  # it uses no maskers, so give the protocol those that need no data folder
        kinds = protocols.MADE_MASKERS
    if measure is Measure.array:
        if heads or spacing is not None:
            raise RtlocError("--measure array takes --microphones or --rooms, not --heads or --spacing")
        chosen, places = _array_places(resolve_microphones(microphones, loaded), rooms, channels, elevation)
    else:
        heads = heads or (needed_data(data) / "heads" / split if measure is Measure.turning else None)
        places = protocols.rooms_in(rooms) if rooms else {}
        places |= {"simulated": protocols.heads_in(heads)} if heads else {}
        places |= {"bare microphones": [Head.bare(checked_spacing(spacing))]} if spacing is not None else {}
    protocol = protocols.Protocol(
        protocols.sounds_in(speech or needed_data(data) / "speech" / split),
        kinds or protocols.standard_maskers(needed_data(data), split),
        places or protocols.standard_places(needed_data(data), split),
        sorted(set(ratio or (evaluation.AID_RATIOS if measure is Measure.aid else protocols.RATIOS))),
        seed,
    )
    count = {} if scenes is None else {"scenes": scenes}
    single_method = method[0] if method else "tracker"
    start = time.monotonic()
    with progress() as report:
        common: dict[str, Any] = {"model": loaded, "workers": evaluation.Workers(workers, cluster, report), **count}
        if measure is Measure.localization:
            text = score_tables(evaluation.evaluate(protocol, output, methods=method, **common))
        elif measure is Measure.separation:
            mixtures = evaluation.Mixtures(protocol, talkers, shoebox)
            text = separation_tables(*evaluation.evaluate_separation(mixtures, output, methods=method, **common))
        elif measure is Measure.aid:
            text = aid_tables(evaluation.evaluate_aid(protocol, output, **common))
        elif measure is Measure.array:
            text = array_table(evaluation.evaluate_array(protocol, output, chosen, methods=method, **common))
        elif measure is Measure.turning:
            text = measures_table(evaluation.evaluate_turning(protocol, output, method=single_method, **common))
        elif measure is Measure.tracking:
            unheard = protocols.left_out_maskers(data) if data and not maskers else {}
            text = measures_table(
                evaluation.evaluate_tracking(protocol, output, method=single_method, unheard=unheard, **common)
            )
        else:
            text = measures_table(evaluation.evaluate_endurance(protocol, output, method=single_method, **common))
    print(text)
    say(f"wrote {output} in {time.monotonic() - start:.0f} s")


def _array_places(
    microphones: Microphones | None, rooms: Path | None, channels: str | None, elevation: float | None
) -> tuple[Microphones, dict[str, Place]]:
    from rtloc.scenes.arrays import ArrayRooms
    from rtloc.scenes.measured_arrays import read_measured_array

    if rooms and elevation is None:
        microphones, room = read_measured_array(rooms, microphones, options.parse_microphone_channels(channels))
        return microphones, {room.name: room}
    if rooms or channels or not microphones or microphones.behind_the_ear:
        raise RtlocError(
            "--measure array needs a measured array as --rooms FILE.sofa, maybe with --channels; or else bare "
            "--microphones to simulate, maybe with --elevation"
        )
    return microphones, {"image sources": ArrayRooms(microphones, elevation)}
