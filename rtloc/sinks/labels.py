"""A recording's turns in the label formats of other programs."""

import re
from collections.abc import Sequence

from rtloc.io.text import printable
from rtloc.localization.summary import direction
from rtloc.localization.turns import Turn


def rttm_id(name: str) -> str:
    """Make a name fit into one field of RTTM, whose readers split at spaces and may join what is in quotes."""
    return re.sub(r"""[\s"']""", "_", printable(name))


def rttm(turns: Sequence[Turn], name: str) -> str:
    """Write NIST's Rich Transcription Time Marked format, which diarization is scored in."""
    return "".join(
        f"SPEAKER {rttm_id(name)} 1 {turn.start:.2f} {turn.end - turn.start:.2f} <NA> <NA> talker_{turn.talker} "
        f"{turn.confidence:.2f} <NA>\n"
        for turn in turns
    )


def audacity(turns: Sequence[Turn]) -> str:
    """Write a label track for Audacity."""
    return "".join(f"{turn.start:.2f}\t{turn.end:.2f}\tTalker {turn.talker}\n" for turn in turns)


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def vtt(turns: Sequence[Turn]) -> str:
    """Write WebVTT subtitles."""
    return "WEBVTT\n" + "".join(
        f"\n{_timestamp(turn.start)} --> {_timestamp(turn.end)}\n"
        f"<v Talker {turn.talker}>Talker {turn.talker} at {direction(turn.bearing)}\n"
        for turn in turns
    )


def _intervals(turns: Sequence[Turn], seconds: float) -> list[tuple[float, float, str]]:
    """Fill the time around one talker's turns with empty intervals, since a tier may have no gaps."""
    intervals = []
    done = 0.0
    for turn in turns:
        intervals += [(done, turn.start, ""), (turn.start, turn.end, f"{turn.bearing:+z.0f}")]
        done = turn.end
    return [(start, end, text) for start, end, text in (*intervals, (done, seconds, "")) if end > start]


def textgrid(turns: Sequence[Turn], seconds: float) -> str:
    """Write a TextGrid for Praat, with a tier for each talker. A turn's text is its bearing."""
    talkers = sorted({turn.talker for turn in turns}) or [1]  # Praat needs a tier
    span = ["xmin = 0", f"xmax = {seconds:.2f}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
    lines += ["tiers? <exists>", f"size = {len(talkers)}", "item []:"]
    for item, talker in enumerate(talkers, 1):
        intervals = _intervals([turn for turn in turns if turn.talker == talker], seconds)
        tier = ['class = "IntervalTier"', f'name = "Talker {talker}"', *span, f"intervals: size = {len(intervals)}"]
        for number, (start, end, text) in enumerate(intervals, 1):
            tier += [
                f"intervals [{number}]:",
                f"    xmin = {start:.2f}",
                f"    xmax = {end:.2f}",
                f'    text = "{text}"',
            ]
        lines += [f"    item [{item}]:", *(f"        {line}" for line in tier)]
    return "\n".join(lines) + "\n"
