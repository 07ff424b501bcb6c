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
    aid_crowds = "aid-crowds"
    aid_sounds = "aid-sounds"
    array = "array"
    turning = "turning"
    meetings = "meetings"
    crowd = "crowd"
    places = "places"
    voices = "voices"
    recordings = "recordings"


_TWO_EARS = {"scenes", "method", "speech", "rooms", "heads", "spacing"}
_PROTOCOL = _TWO_EARS | {"maskers", "ratio"}
_OPTIONS = {
    Measure.localization: _PROTOCOL,
    Measure.tracking: _PROTOCOL,
    Measure.endurance: _PROTOCOL,
    Measure.separation: _TWO_EARS | {"talkers", "shoebox"},
    Measure.aid: _PROTOCOL - {"method"},
    Measure.aid_crowds: _TWO_EARS - {"method"} | {"ratio"},
    Measure.aid_sounds: _TWO_EARS - {"method"},
    Measure.array: _PROTOCOL - {"heads", "spacing"} | {"microphones", "channels", "elevation"},
    Measure.turning: {"scenes", "method", "speech", "maskers", "heads"},
    Measure.meetings: {"scenes", "method", "speech", "rooms"},
    Measure.crowd: _TWO_EARS | {"ratio"},
    Measure.places: {"scenes", "method"},
    Measure.voices: _TWO_EARS - {"speech"},
    Measure.recordings: {"method", "recordings", "microphones"},
}
"""Of the options that only some measures take, those that each takes."""
_COMPARING = (Measure.localization, Measure.separation, Measure.array)  # these score several methods in one run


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
            "an hour-long stream (endurance), separation, the hearing aid against one masker (aid), among many "
            "people (aid-crowds) or with warnings and music (aid-sounds), any microphones (array), "
            "a turning head, who spoke when (meetings), a crowd, a real talker in real places, the kinds of voices, "
            "or your own recordings."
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
    recordings: Annotated[
        Path | None, _folder("Recordings for --measure recordings, each with a table of its truth beside it.")
    ] = None,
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
            help="Target-to-masker ratio. Repeat it for several. [default: -15 to 15, or -5 to 5 for aid and crowd]",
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
    from rtloc.scenes import crowd
    from rtloc.scenes import protocol as protocols
    from rtloc.scenes.heads import Head

    loaded = Model.load(model)
    given: dict[str, object] = {"speech": speech, "maskers": maskers, "rooms": rooms, "heads": heads}
    given |= {"spacing": spacing, "ratio": ratio}
    given |= {"microphones": microphones, "channels": channels, "elevation": elevation, "recordings": recordings}
    given |= {"scenes": scenes, "method": method, "talkers": talkers != 2 or None, "shoebox": shoebox or None}
    _check_options(measure, {name for name, value in given.items() if value not in (None, [])})
    if measure not in _COMPARING and len(method or []) > 1:
        raise RtlocError(f"--measure {measure} takes one --method at a time")

    def protocol(places: dict[str, Place] | None = None) -> protocols.Protocol:
        kinds: dict[str, protocols.MaskerKind] = {f.resolve().name: protocols.sounds_in(f) for f in maskers or []}
        if len(kinds) < len(maskers or []):
            raise RtlocError("two --maskers folders have the same name, which labels their scores. Rename one")
        if "maskers" not in _OPTIONS[measure]:  # it uses none, so give the protocol those that need no data folder
            kinds = protocols.MADE_MASKERS
        if places is None:
            folder = heads or (needed_data(data) / "heads" / split if measure is Measure.turning else None)
            places = protocols.rooms_in(rooms) if rooms else {}
            places |= {"simulated": protocols.heads_in(folder)} if folder else {}
            places |= {"bare microphones": [Head.bare(checked_spacing(spacing))]} if spacing is not None else {}
        narrower: dict[Measure, tuple[int, ...]] = dict.fromkeys((Measure.crowd, Measure.aid_crowds), crowd.RATIOS)
        narrower[Measure.aid] = evaluation.AID_RATIOS
        return protocols.Protocol(
            protocols.sounds_in(speech or needed_data(data) / "speech" / split),
            kinds or protocols.standard_maskers(needed_data(data), split),
            places or protocols.standard_places(needed_data(data), split),
            sorted(set(ratio or narrower.get(measure, protocols.RATIOS))),
            seed,
        )

    start = time.monotonic()
    with progress() as report:
        common: dict[str, Any] = {"output": output, "model": loaded}
        common |= {"workers": evaluation.Workers(workers, cluster, report)} | (
            {} if scenes is None else {"scenes": scenes}
        )
        one: dict[str, Any] = common | {"method": method[0] if method else "tracker"}
        match measure:
            case Measure.localization:
                text = score_tables(evaluation.evaluate(protocol(), methods=method, **common))
            case Measure.separation:
                mixtures = evaluation.Mixtures(protocol(), talkers, shoebox)
                text = separation_tables(*evaluation.evaluate_separation(mixtures, methods=method, **common))
            case Measure.aid:
                text = aid_tables(evaluation.evaluate_aid(protocol(), **common))
            case Measure.aid_crowds:
                real_places = evaluation.Places.standard(needed_data(data), split, seed)
                aids = evaluation.standard_aids(needed_data(data), split)
                text = measures_table(evaluation.evaluate_aid_in_crowds(protocol(), real_places, aids, **common))
            case Measure.aid_sounds:
                sounds = evaluation.ProtectedSounds.standard(needed_data(data), split)
                text = measures_table(evaluation.evaluate_aid_on_sounds(protocol(), sounds, **common))
            case Measure.array:
                chosen, around = _array_places(resolve_microphones(microphones, loaded), rooms, channels, elevation)
                common |= {"microphones": chosen, "methods": method}
                text = array_table(evaluation.evaluate_array(protocol(around), **common))
            case Measure.turning:
                text = measures_table(evaluation.evaluate_turning(protocol(), **one))
            case Measure.meetings:
                turning_heads = protocols.heads_in(needed_data(data) / "heads" / split)
                text = measures_table(evaluation.evaluate_meetings(protocol(), turning_heads, **one))
            case Measure.tracking:
                unheard = protocols.left_out_maskers(data) if data and not maskers else {}
                text = measures_table(evaluation.evaluate_tracking(protocol(), unheard=unheard, **one))
            case Measure.endurance:
                text = measures_table(evaluation.evaluate_endurance(protocol(), **one))
            case Measure.crowd:
                text = measures_table(evaluation.evaluate_crowd(protocol(), **one))
            case Measure.voices:
                voices = evaluation.standard_voices(needed_data(data), split)
                text = measures_table(evaluation.evaluate_voices(protocol(), voices, **one))
            case Measure.places:
                real_places = evaluation.Places.standard(needed_data(data), split, seed)
                text = measures_table(evaluation.evaluate_places(real_places, **one))
            case Measure.recordings:
                own = recordings or needed_data(data) / "recordings"
                text = measures_table(evaluation.evaluate_recordings(own, microphones=microphones, **one))
    print(text)
    say(f"wrote {output} in {time.monotonic() - start:.0f} s")


def _check_options(measure: Measure, given: set[str]) -> None:
    """Refuse an option that the measure would ignore."""
    if name := min(given - _OPTIONS[measure], default=None):
        takers = ", ".join(each for each in Measure if name in _OPTIONS[each])
        raise RtlocError(f"--measure {measure} takes no --{name}. Leave it out, or use one of these measures: {takers}")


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
