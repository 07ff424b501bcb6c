"""Detecting howling, and turning the gain down until it stops.

A howl sounds like any steady tone, so its spectrum cannot tell it from an alarm. What differs is its source: a howl at
the microphones is the aid's own output. So a suspect tone is tested in two steps. First a faint, known noise is added
to the output. Only if that noise comes back at the microphones is the gain lowered, and only if the tone then dies
away was it a howl.
"""

from typing import Any

import numpy as np

from rtloc.dsp import limiter
from rtloc.dsp.resample import finite, hop_end
from rtloc.grid import HOPS_PER_SECOND, RATE, Floats, Records
from rtloc.jit.compile import kernel, new_state, record, subkernel
from rtloc.jit.fft import irfft, rfft

_LISTENING, _PROBING, _CONFIRMING = range(3)

# A suspect is a sound that stays at the limiter. With compression, it is also any whose spectrum stays the same.
_SUSPECT_HOPS = 33  # longer than a vowel
# In a whistle, one bin holds much of the power, and lies above a voice's harmonics. The enhancement may chop it into
# bursts, so its hops need not follow each other: each counts this many times, and any other hop takes one away.
_WHISTLE_HOPS = 3
_WHISTLE_HZ = 1200
_WHISTLE_SHARE = 0.15
_FRAME = 256  # samples of that spectrum, at about 16 kHz
_WINDOW = np.hanning(_FRAME)
_LEAST_SIMILARITY = 0.8  # of a hop's spectrum to the mean of those before it
_SPECTRUM_ALPHA = 0.4
_FALL_DB = 8.0  # a sound that falls this far under its peak has ended
_QUIETEST_COMPRESSED_DBFS = -60.0
_SILENCE_DB = -150.0  # no howl can come from an input that is this quiet
_SUDDEN_DB = 60.0  # no howl rises by this much in two hops, but a test tone does
_REST_HOPS = 3 * HOPS_PER_SECOND  # before a sound that was no howl is tested again, unless it ends or grows
_GROWTH_DB = 6.0

# The probe repeats, so the loop may have any delay. Its spectrum is flat over these bins, with random phases.
_PERIOD = 1024
_FIRST_BIN = 24
_LAST_BIN = 400
_PROBE_SPECTRUM = np.zeros(_PERIOD // 2 + 1, np.complex64)
_PROBE_SPECTRUM[_FIRST_BIN:_LAST_BIN] = np.exp(2j * np.pi * np.random.RandomState(0).rand(_LAST_BIN - _FIRST_BIN))
_PROBE = np.fft.irfft(_PROBE_SPECTRUM) / np.fft.irfft(_PROBE_SPECTRUM).std()
# The probe is about as loud as the noise that is there already, but within these shares of the output's power.
_LEAST_PROBE = 10 ** (-28 / 10)
_MOST_PROBE = 10 ** (-14 / 10)
_PROBE_HOPS = 20
_LEAST_PEAK = 5.5  # of the correlation with the probe, in standard deviations. Chance reaches it once in 25,000 tests

_CONFIRMING_HOPS = 15
_MARGIN_DB = 10.0  # by which the gain is lowered beyond what the limiter had already taken
_DIED_AWAY_DB = 5.0
_MOST_DB = 60.0
_FIRST_HOLD_HOPS = 10 * HOPS_PER_SECOND  # before the gain returns. It doubles with each further howl
_MOST_DOUBLINGS = 5
_RETURN_DB_PER_HOP = 0.01
_SMOOTHING_SECONDS = 0.002

STATE = record(
    ring=(_PERIOD,),  # the input, summed over the microphones and decimated
    folded=(1, _PERIOD),  # the same during a probe, windowed and summed over the probe's periods
    frame=(1, _FRAME),
    frame_spectrum=np.dtype((np.complex64, (1, _FRAME // 2 + 1))),
    folded_spectrum=np.dtype((np.complex64, (1, _PERIOD // 2 + 1))),
    mean_spectrum=(_FRAME // 2 + 1,),
    levels_db=np.dtype((np.float64, (3,))),  # of the input, in this hop and the two before it
    input_energy=np.float64,  # of the current hop
    output_energy=np.dtype((np.float64, (2,))),  # the same at each ear, before the limiter
    peak_db=np.float64,  # of the suspect
    cleared_db=np.float64,  # the level at which it was found to be no howl
    tested_power=np.float64,  # its mean during the probe
    is_whistle=np.bool_,
    whistle_hops=np.int64,
    is_steady=np.bool_,
    flatness=np.float64,  # of its spectrum, which is about the share of noise in it
    probe_share=np.float64,  # of the output's power
    probe_levels=np.dtype((np.float64, (2,))),  # at each ear, after the limiter
    makeup=np.float64,  # the gain that undoes the limiter's for the probe
    gain=np.float64,
    target_gain=np.float64,
    lowered_db=np.float64,
    trial_db=np.float64,  # by which the gain is lowered further while a howl is being confirmed
    rate=np.int64,
    frames=np.int64,
    probe_start=np.int64,
    hop=np.int64,
    phase=np.int64,
    phase_hops=np.int64,
    rest_hops=np.int64,
    hold_hops=np.int64,
    howls=np.int64,
    is_enabled=np.bool_,
    compresses=np.bool_,
)


def start(rate: int, is_enabled: bool, compresses: bool) -> Records:
    """Make a fresh state. A compressor can hold a howl under the ceiling, so with one, quieter sounds are tested."""
    fresh = {"gain": 1, "target_gain": 1, "levels_db": -200, "peak_db": -200}
    return new_state(STATE, rate=rate, is_enabled=is_enabled, compresses=compresses, **fresh)


@subkernel
def _decimation(rate: int) -> int:
    return max(rate // RATE, 1)


@subkernel
def _measure_spectrum(s: Any) -> None:
    """Measure the flatness of the input's spectrum, whether it is a whistle, and whether it is like its recent mean.

    In that last comparison, high frequencies count more, as they do in a howl.
    """
    newest = s.frames // _decimation(s.rate)
    for n in range(_FRAME):
        s.frame[0, n] = s.ring[(newest - _FRAME + n) % _PERIOD] * _WINDOW[n]
    rfft(s.frame, s.frame_spectrum)
    count = len(s.mean_spectrum)
    norm = 1e-60
    mean = log_mean = whistle = 0.0
    for k in range(count):
        power = np.float64(abs(s.frame_spectrum[0, k])) ** 2 + 1e-30
        norm += (power * k * k) ** 2
        mean += power / count
        log_mean += np.log(power) / count
        whistle = max(whistle, power) if k * s.rate > _WHISTLE_HZ * _FRAME * _decimation(s.rate) else 0.0
    s.is_whistle = whistle > _WHISTLE_SHARE * mean * count
    s.flatness = np.exp(log_mean) / mean
    product = mean_norm = 1e-30
    for k in range(count):
        value = np.float64(abs(s.frame_spectrum[0, k]) * k) ** 2 / np.sqrt(norm) + 1e-12
        product += value * s.mean_spectrum[k]
        mean_norm += s.mean_spectrum[k] ** 2
        s.mean_spectrum[k] += _SPECTRUM_ALPHA * (value - s.mean_spectrum[k])
    s.is_steady = product > _LEAST_SIMILARITY * np.sqrt(mean_norm)


@subkernel
def _probe_came_back(s: Any) -> bool:
    """Correlate the input with the probe. The phase transform keeps the loud tone from hiding it."""
    rfft(s.folded, s.folded_spectrum)
    for k in range(len(_PROBE_SPECTRUM)):
        value = s.folded_spectrum[0, k]
        s.folded_spectrum[0, k] = value * _PROBE_SPECTRUM[k].conjugate() / (abs(value) + 1e-30)
    irfft(s.folded_spectrum, s.folded)
    peak = 0.0
    for n in range(_PERIOD):
        peak = max(peak, abs(s.folded[0, n]))
    return peak > _LEAST_PEAK * np.sqrt(2 * (_LAST_BIN - _FIRST_BIN)) / _PERIOD


@subkernel
def _enter(s: Any, phase: int) -> None:
    s.phase = phase
    s.phase_hops = 0
    s.trial_db = 0.0
    s.whistle_hops = 0


@subkernel
def _clear(s: Any) -> None:
    """Take the present sound for no howl."""
    s.cleared_db = s.peak_db
    s.rest_hops = _REST_HOPS
    _enter(s, _LISTENING)


@subkernel
def _output_power(s: Any, ear: int, limiter_gain: float) -> float:
    return s.output_energy[ear] * limiter_gain**2 * HOPS_PER_SECOND / s.rate


@subkernel
def _raise_probe(s: Any, limiter_gain: float) -> None:
    """Keep the probe at its share of the loudest output so far, since a growing howl would else hide it."""
    for ear in range(2):
        s.probe_levels[ear] = max(s.probe_levels[ear], np.sqrt(s.probe_share * _output_power(s, ear, limiter_gain)))


@subkernel
def _listen(s: Any, limiter_gain: float, has_ended: bool) -> None:
    level = s.levels_db[0]
    is_limited = limiter_gain < 1
    louder_power = max(_output_power(s, 0, limiter_gain), _output_power(s, 1, limiter_gain))
    is_compressed = s.compresses and louder_power > 10 ** (_QUIETEST_COMPRESSED_DBFS / 10)
    if is_limited or is_compressed:
        _measure_spectrum(s)
    is_suspect = is_limited or (is_compressed and s.is_steady)
    is_whistle = is_suspect and s.is_whistle
    s.phase_hops += (_WHISTLE_HOPS - 1) * is_whistle
    whistle_hops = s.whistle_hops + (_WHISTLE_HOPS if is_whistle else -1)
    s.whistle_hops = min(max(whistle_hops, 0), _SUSPECT_HOPS)
    if level - s.levels_db[2] > _SUDDEN_DB:
        _clear(s)
    elif has_ended or not is_suspect:
        s.phase_hops = 0
    elif max(s.phase_hops, s.whistle_hops) >= _SUSPECT_HOPS and level > s.cleared_db + _GROWTH_DB:
        _enter(s, _PROBING)
        s.probe_start = s.frames
        s.probe_share = min(max(s.flatness, _LEAST_PROBE), _MOST_PROBE)
        s.probe_levels[0] = s.probe_levels[1] = s.tested_power = 0.0
        _raise_probe(s, limiter_gain)
        for n in range(_PERIOD):
            s.folded[0, n] = 0.0


@subkernel
def _detect(s: Any, limiter_gain: float) -> None:
    """Take one hop's step from listening to probing, to confirming, and back."""
    level = max(s.levels_db[0], s.levels_db[1])
    s.phase_hops += 1
    s.rest_hops = max(s.rest_hops - 1, 0)
    s.peak_db = max(s.peak_db, level)
    has_ended = level < s.peak_db - _FALL_DB
    if has_ended:
        s.peak_db = level
    if has_ended or not s.rest_hops:
        s.cleared_db = _SILENCE_DB
    if s.phase == _LISTENING:
        _listen(s, limiter_gain, has_ended)
    elif s.phase == _PROBING:
        _raise_probe(s, limiter_gain)
        s.tested_power += 10 ** (s.levels_db[0] / 10) / _PROBE_HOPS
        if s.phase_hops == _PROBE_HOPS and _probe_came_back(s):
            _enter(s, _CONFIRMING)
            s.trial_db = _MARGIN_DB - 20 * np.log10(limiter_gain)
        elif s.phase_hops == _PROBE_HOPS:
            _clear(s)
    elif level < 10 * np.log10(s.tested_power) - _DIED_AWAY_DB:
        s.lowered_db = min(s.lowered_db + s.trial_db, _MOST_DB)
        s.hold_hops = _FIRST_HOLD_HOPS * 2 ** min(s.howls, _MOST_DOUBLINGS)
        s.howls += 1
        s.rest_hops = 0
        _enter(s, _LISTENING)
    elif s.phase_hops == _CONFIRMING_HOPS:
        _clear(s)


@subkernel
def _finish_hop(s: Any, limiter_gain: float) -> None:
    """Measure the hop, take the next step of the detection, and set the gain of the next hop."""
    frames = hop_end(s.hop + 1, s.rate) - hop_end(s.hop, s.rate)
    s.levels_db[2], s.levels_db[1] = s.levels_db[1], s.levels_db[0]
    s.levels_db[0] = 10 * np.log10(s.input_energy / frames + 1e-20)
    if s.is_enabled:
        _detect(s, limiter_gain)
    s.hold_hops = max(s.hold_hops - 1, 0)
    if not s.hold_hops:
        s.lowered_db = max(s.lowered_db - _RETURN_DB_PER_HOP, 0.0)
    s.makeup = 1 / limiter_gain
    s.target_gain = 10 ** (-(s.lowered_db + s.trial_db) / 20)
    s.input_energy = s.output_energy[0] = s.output_energy[1] = 0.0
    s.hop += 1


@subkernel
def _next_probe_sample(s: Any, heard: Floats, frame: int) -> float:
    """Take in one frame of the microphones, and return the probe's sample for that frame."""
    total = 0.0
    for microphone in range(heard.shape[1]):
        sample = np.float64(finite(heard[frame, microphone]))
        s.input_energy += sample * sample
        total += sample
    place, part = divmod(s.frames, _decimation(s.rate))
    place %= _PERIOD
    s.ring[place] = total + s.ring[place] if part else total
    if s.phase != _PROBING:
        return 0.0
    progress = (s.frames - s.probe_start) * HOPS_PER_SECOND / (_PROBE_HOPS * s.rate)
    s.folded[0, place] += total * np.sin(np.pi * progress) ** 2
    return _PROBE[place]


@kernel
def guard_and_limit(state: Records, limiter_state: Records, heard: Floats, block: Floats, out: Floats) -> None:
    """Lower `block` (frames, 2) if it howls, and limit it into `out`. `heard` is the input, from all microphones.

    Where `block` is not finite, what `out` already holds takes its place.
    """
    s = state[0]
    alpha = 1 / (_SMOOTHING_SECONDS * s.rate)
    done = 0
    while done < len(block):
        end = min(done + hop_end(s.hop + 1, s.rate) - s.frames, len(block))
        for n in range(done, end):
            s.gain += alpha * (s.target_gain - s.gain)
            probe = _next_probe_sample(s, heard, n) * s.makeup
            source = block if np.isfinite(block[n, 0]) and np.isfinite(block[n, 1]) else out
            for ear in range(2):
                sample = finite(source[n, ear]) * s.gain
                s.output_energy[ear] += sample * sample
                out[n, ear] = sample + probe * s.probe_levels[ear]
            s.frames += 1
        limiter.limit(limiter_state, out[done:end], out[done:end])
        done = end
        if s.frames == hop_end(s.hop + 1, s.rate):
            _finish_hop(s, limiter_state[0].gain)
