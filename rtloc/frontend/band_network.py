"""The per-band network, which gives P(azimuth | band) from a band's cues. It runs in ONNX Runtime."""

from functools import partial

import numpy as np

from rtloc.dsp.gammatone import CENTRES
from rtloc.frontend.analyser import Analyser
from rtloc.frontend.probe import probe_evidence
from rtloc.grid import AZIMUTHS, BANDS, CUES, DIRECTIONS, FRAME_CUES, HOP, LAGS, RATE, SPEED_OF_SOUND, Floats
from rtloc.model.model import Model
from rtloc.model.onnx_session import BoundGraph, Session
from rtloc.model.spec import Features, NetworkSpec

_SPACING_DELAYS = (1, 2, 4)  # samples
_SPACING_HOPS = 6
_SPACING_BANDS = (CENTRES > 300) & (CENTRES < 800)  # where the ITD decides, and the ILD is small

_FEATURES = Features()
_FEATURES.add("cross_correlation", LAGS)
_FEATURES.add("ild")


def band_session(model: Model, name: str = "bands") -> Session:
    """Return the session of one of a model's per-band networks. The one called "bands" is for two ears."""
    return model.session(name, {"cues": (None, CUES, BANDS)})


def bind_bands(session: Session, cues: Floats, posterior: Floats) -> BoundGraph:
    """Tie a per-band network to `cues` (..., 34, bands) and `posterior` (..., 37, bands)."""
    flat_cues, flat_posterior = (array.reshape(-1, *array.shape[-2:]) for array in (cues, posterior))
    return BoundGraph(session, {"cues": flat_cues}, {"posterior": flat_posterior})


def band_posteriors(session: Session, cues: Floats) -> Floats:
    """Run a per-band network once, on `cues` (hops, 34, bands)."""
    posterior = np.empty((len(cues), DIRECTIONS, BANDS), np.float32)
    bind_bands(session, np.ascontiguousarray(cues, np.float32), posterior).run()
    return posterior


def _probe(name: str, model: Model) -> dict[str, Floats]:
    cues = probe_evidence().cues[5::6].reshape(-1, CUES, BANDS)
    return _FEATURES.split(cues, 1) | {"posterior": band_posteriors(band_session(model, name), cues)}


def spec_of(name: str) -> NetworkSpec:
    """Declare the per-band network of this name. All of them read the same cues."""
    return NetworkSpec(name, list(_FEATURES.rows), partial(_probe, name))


SPEC = spec_of("bands")


def model_spacing(model: Model) -> float:
    """Find the apparent spacing, in metres, of a model's microphones. It is NaN if the network does not tell."""
    return model.cached("apparent spacing", lambda: _measure_spacing(band_session(model)))


def _measure_spacing(bands: Session) -> float:
    """Ask the per-band network where it puts low sounds with known delays, and solve delay = spacing * sine / c.

    The answer comes from the weights themselves, so it is there for every model, however it was made.
    """
    noise = np.random.default_rng(0).standard_normal(_SPACING_HOPS * HOP + max(_SPACING_DELAYS))
    spacings = []
    for delay in _SPACING_DELAYS:
        audio = np.column_stack([noise[delay:], noise[:-delay]])[: _SPACING_HOPS * HOP]
        cues = Analyser(check_channels=False, cue_sets=1).analyse_whole(audio).cues[2:, FRAME_CUES]
        posterior = band_posteriors(bands, cues)[..., _SPACING_BANDS].mean(axis=(0, 2))
        sine = float(posterior @ np.sin(np.radians(AZIMUTHS)))
        if 0.1 < sine < 0.8:  # nearer to the side, the network's answers crowd together
            spacings.append(SPEED_OF_SOUND * delay / RATE / sine)
    return float(np.mean(spacings)) if spacings else np.nan
