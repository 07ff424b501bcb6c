"""Running a recording through the aid."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rtloc.aid.hearing_aid import HearingAid
from rtloc.dsp.channel_correction import ChannelCorrector, Mend
from rtloc.dsp.resample import hop_end
from rtloc.grid import HOPS_PER_SECOND
from rtloc.io.audio import Recording
from rtloc.io.writing import new_audio
from rtloc.localization.advice import ConditionLog
from rtloc.localization.yaw import YawTrack
from rtloc.progress import Report, quiet

type Changes = Sequence[tuple[float, dict[str, Any]]]
"""Pairs of a time and the values of the controls. The time is the end of the first hop that uses them, in seconds."""
_BLOCK_SECONDS = 1.6


def aid_recording(
    recording: Recording,
    output: Path,
    aid: HearingAid,
    mend: Mend,
    changes: Changes = (),
    report: Report = quiet,
    yaw: YawTrack | None = None,
) -> None:
    """Run a recording through an unused `aid` into `output`. Log any condition, and what the limiter did."""
    rate = recording.sample_rate
    frames_done = 0
    last_hop = 0
    conditions = ConditionLog(recording.channels)
    # A hop reads the controls when its last frame arrives, so each change is made just before that frame.
    due = [(max(hop_end(round(time * HOPS_PER_SECOND), rate) - 1, 0), each) for time, each in reversed(changes)]
    corrector = ChannelCorrector(mend, rate, len(recording.channels))
    with new_audio(output, rate) as write:
        for block in map(corrector.process, recording.blocks(_BLOCK_SECONDS)):
            while due and due[-1][0] < frames_done + len(block):
                frame, controls = due.pop()
                split = max(frame - frames_done, 0)
                before, block = block[:split], block[split:]
                write(aid.process(before))
                aid.set(**controls)
                frames_done += len(before)
            write(aid.process(block, yaw=yaw))
            frames_done += len(block)
            hops, last_hop = aid.exchange.hops_after(last_hop)
            conditions.add(aid.exchange.estimates(hops))
            report(recording.name, frames_done / rate, recording.seconds or 0)
    conditions.warn(recording.name)
    if limiting := aid.path.limiting_report():
        logging.getLogger("rtloc").warning("%s: %s, which --ceiling sets", recording.name, limiting)
