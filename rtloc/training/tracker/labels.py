"""What the tracker should give at each hop of a dynamic scene."""

import numpy as np
from scipy import signal

from rtloc.dsp.stft import band_power_of
from rtloc.grid import BANDS, MAX_TALKERS, Floats
from rtloc.localization.tracker.tracking import LONGEST_PAUSE_HOPS
from rtloc.scenes.corpus import BRIDGE, bridged, hop_power, hops_since
from rtloc.scenes.dynamic import DynamicScene

_PRESENT_HOPS = 45  # a talker counts as present for this long after a word
_NEWCOMER_HOPS = 20  # a new main talker counts as a newcomer for this long
_NEWCOMER_WEIGHT = 4.0  # the extra weight of those hops in the loss
_QUICK_DEGREES = 0.4  # in a hop. Faster motion, of the talker or of the head, counts as quick
_QUICK_WEIGHT = 1.0  # the extra weight of those hops
# In the loss of activity, a hop with a talker has the weight 1, and a hop with no talker has one of these weights.
_SILENT_WEIGHT = 2.0
_CROWD_SILENT_WEIGHT = 3.5

COLUMNS = {
    "azimuth": 1,  # of the main talker. All azimuths are NaN where there is nobody
    "talking": MAX_TALKERS,  # the azimuth of each talker, from their first word to their last
    "present": MAX_TALKERS,  # the same until shortly after each word
    "recent": MAX_TALKERS,  # the same for as long as a track outlasts a pause
    "active": 1,
    "activity_weight": 1,
    "weight": 1,  # of the main talker's direction in the loss
    "mask": BANDS,
}


def main_talker(scene: DynamicScene) -> np.ndarray:
    """Label each hop with the talker who has recently been the clearest, or -1 before the first word.

    A newcomer takes over as soon as they are the louder. If two talkers keep talking, one takes over only when the
    other has paused or is 6 dB weaker, so the label does not flicker.
    """
    main = np.full(scene.speaking.shape[1], -1)
    if len(scene.dry) < 2:
        return np.where(scene.speaking.any(axis=0).cumsum() > 0, 0, main)
    power = np.stack([hop_power(sound) for sound in scene.dry])
    now, recent = (signal.lfilter([alpha], [1, alpha - 1], power) for alpha in (0.5, 0.015))
    silent = np.stack([hops_since(words) for words in scene.speaking])
    entering = scene.speaking & (np.pad(silent, ((0, 0), (1, 0)), constant_values=np.inf)[:, :-1] > 60)
    since_entry = np.stack([hops_since(entries) for entries in entering])
    current = -1
    for hop, candidate in np.argwhere(scene.speaking.T).tolist():
        if candidate != current:
            is_newcomer = since_entry[candidate, hop] < min(50, since_entry[current, hop])
            is_louder = now[candidate, hop] > now[current, hop]
            is_much_louder = recent[candidate, hop] > 4 * recent[current, hop]
            if current < 0 or (is_newcomer and is_louder) or silent[current, hop] > 40 or is_much_louder:
                main[hop:] = current = candidate
    return main


def labels_of(scene: DynamicScene) -> Floats:
    """Return a row of `COLUMNS` for each hop."""
    hops = scene.speaking.shape[1]
    main = main_talker(scene)
    azimuth = np.full(hops, np.nan)
    talking, present, recent = np.full((3, hops, MAX_TALKERS), np.nan)
    active = np.zeros(hops, bool)
    for talker, (words, path) in enumerate(zip(scene.speaking, scene.azimuths, strict=True)):
        since = hops_since(words)
        active |= since <= BRIDGE
        talking[:, talker] = np.where(bridged(words), path, np.nan)
        present[:, talker] = np.where(since <= _PRESENT_HOPS, path, np.nan)
        recent[:, talker] = np.where(since <= LONGEST_PAUSE_HOPS, path, np.nan)
        azimuth[main == talker] = path[main == talker]
    speech, background = (band_power_of(sound[:2]) for sound in (scene.voices.sum(axis=0), scene.background))
    mask = speech / (speech + background + 1e-9)
    # A newcomer's first hops are few, so they count for more, or the tracker would learn to be slow.
    newcomer = (hops_since(np.diff(main, prepend=-1) != 0) < _NEWCOMER_HOPS) & (np.isfinite(talking).sum(axis=1) < 2)
    is_quick = (np.abs(np.diff(azimuth, prepend=np.nan)) > _QUICK_DEGREES) & ~newcomer
    weight = np.where(main < 0, 0.1, 0.25 + 0.75 * active + _NEWCOMER_WEIGHT * newcomer + _QUICK_WEIGHT * is_quick)
    activity_weight = np.where(active, 1, _CROWD_SILENT_WEIGHT if scene.has_crowd else _SILENT_WEIGHT)
    columns = [azimuth, talking, present, recent, active, activity_weight, weight, mask]
    return np.column_stack(columns).astype(np.float32)
