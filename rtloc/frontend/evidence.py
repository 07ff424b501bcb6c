"""The front end's result."""

from dataclasses import dataclass

import numpy as np

from rtloc.frontend.analysis import HOP_RECORD
from rtloc.grid import BANDS, BINS, CUES, Floats, Records
from rtloc.jit.compile import aligned


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the front end found in some hops. The arrays are contiguous, which the kernels rely on."""

    hops: Records
    """(hops,) of `HOP_RECORD`: spectra, band magnitudes, NMF's target and masker, and the condition."""
    cues: Floats
    """(hops, cue sets, 34, bands): the cross-correlation and the ILD. The sets are FRAME_CUES and maybe ONSET_CUES."""
    posterior: Floats
    """(hops, cue sets, directions, bands): P(azimuth | band), on the half circle or the whole."""
    spectra: Floats
    """(hops, microphones, real or imaginary, bins) of an array. For two ears it is empty, since `hops` has them."""

    @classmethod
    def empty(cls, hops: int, cue_sets: int, directions: int, microphones: int = 0) -> Evidence:
        """Allocate the evidence of `hops` hops."""
        cues, posterior = (aligned((hops, cue_sets, rows, BANDS), np.float32) for rows in (CUES, directions))
        return cls(aligned(hops, HOP_RECORD), cues, posterior, aligned((hops, microphones, 2, BINS), np.float32))

    def __getitem__(self, hops: slice) -> Evidence:
        return Evidence(self.hops[hops], self.cues[hops], self.posterior[hops], self.spectra[hops])
