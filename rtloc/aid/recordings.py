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
from rtloc.progress import Report, quiet

Changes = Sequence[tuple[float, dict[str, Any]]]
"""Sets of controls, each with the end of the first hop that runs with it, in seconds."""
_BLOCK_SECONDS = 1.6


def aid_recording(
    recording: Recording, output: Path, aid: HearingAid, mend: Mend, changes: Changes = (), report: Report = quiet
) -> None:
    """Write a fresh `aid`'s output for a recording, and log any condition and what the limiter did."""
    rate = recording.sample_rate
    done = 0
    hops = 0
    conditions = ConditionLog(recording.channels)
    # A hop takes the controls that it finds as its last frame comes.
    due = [(max(hop_end(round(time * HOPS_PER_SECOND), rate) - 1, 0), each) for time, each in reversed(changes)]
    with new_audio(output, rate) as write:
        for block in map(ChannelCorrector(mend, rate).process, recording.blocks(_BLOCK_SECONDS)):
            while due and due[-1][0] < done + len(block):
                frame, controls = due.pop()
                before = block[: max(frame - done, 0)]
                block = block[max(frame - done, 0) :]
                write(aid.process(before))
                aid.set(**controls)
                done += len(before)
            write(aid.process(block))
            done += len(block)
            numbers, hops = aid.exchange.hops_after(hops)
            conditions.add(aid.exchange.estimates(numbers))
            report(recording.name, done / rate, recording.seconds or 0)
    conditions.warn(recording.name)
    if limiting := aid.path.limiting_report():
        logging.getLogger("rtloc").warning("%s: %s, which --ceiling sets", recording.name, limiting)
