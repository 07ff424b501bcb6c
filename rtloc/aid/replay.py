"""Repeating a recorded session: its input, with its own model, wiring and controls."""

import logging
from pathlib import Path
from typing import Any

from rtloc.aid.hearing_aid import HearingAid
from rtloc.aid.own_mask import MaskGraph, mask_function
from rtloc.aid.recordings import aid_recording
from rtloc.aid.session import INPUT, Session
from rtloc.errors import RtlocError
from rtloc.frontend.microphones import resolve_microphones
from rtloc.io.audio import open_recording
from rtloc.model.model import Model
from rtloc.progress import Report, quiet


def _load_model(session: Session, chosen: str | None) -> Model:
    try:
        return Model.load(chosen or session.model)
    except RtlocError as error:
        if chosen:
            raise
        raise RtlocError(f"{session.folder} needs its own model, but {error}. Say where it is with --model") from error


def _warn_of_differences(session: Session, model: Model, mask: object) -> None:
    warn = logging.getLogger("rtloc").warning
    folder = session.folder
    if session.model_digest is None:
        warn("%s was recorded by rtloc 0.1.0, whose filters and limiter differ a little from the repeat's", folder)
    elif session.model_digest != model.identity:
        warn("%s was recorded with other weights than those of model %s, so the repeat differs", folder, model.name)
    if isinstance(mask, MaskGraph) and mask.digest != session.mask_digest:
        warn("%s has changed since %s was recorded, so the repeat differs", mask.path, folder)
    if session.has_own_function:
        warn("%s was recorded with a function of your own, which the repeat lacks", folder)
    if session.late_hops:
        message = "in %s, filters were late on %d hops. In the repeat they are on time, so it differs"
        warn(message, folder, session.late_hops)


def replay_session(
    session: Session,
    output: Path,
    model: str | None = None,
    channels: tuple[int, ...] | None = None,
    report: Report = quiet,
) -> None:
    """Run a session's input through the aid, and log each reason why the output will differ from what was played.

    `model` takes the place of the session's own model.
    """
    loaded = _load_model(session, model)
    mask = mask_function(session.mask_file)
    _warn_of_differences(session, loaded, mask)
    options: dict[str, Any] = {"ceiling_dbfs": session.ceiling_dbfs, "check_channels": session.check_channels}
    options |= {"howling_guard": session.howling_guard, "mask": mask} | session.fitting._asdict()
    microphones = resolve_microphones(session.microphones, loaded)
    microphones = microphones and microphones.alone()
    with open_recording(session.folder / INPUT, channels, session.check_channels, microphones=microphones) as recording:
        aid = HearingAid(recording.sample_rate, loaded, microphones=microphones, **options)
        aid_recording(recording, output, aid, session.mend, session.changes, report)
