"""Check that this checkout gives the results that a commit gave: every method, the hearing aid and separation.

    python -m scripts.compare_outputs COMMIT

Both run on this machine, since the last digits depend on the processor. Use it for a change that must change no result.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import signal

TOLERANCE = 1e-5
_METHODS = {
    "default": ("tracker", "nmf", "apab", "unweighted", "nmf-offline"),
    "paper": ("nmf", "apab", "unweighted", "nmf-offline"),
}
_AID_SETTINGS: dict[str, dict] = {
    "following": {},
    "holding": {"hold_azimuth": -60, "strength": 0.8, "audiogram": [20, 25, 30, 40, 50, 55]},
}


def outputs() -> Iterator[tuple[str, NDArray]]:
    """Results of the rtloc that is on the path, through its public interface alone."""
    import soundfile

    import rtloc

    clip = soundfile.read(Path(rtloc.__file__).parent / "demo" / "clip.flac", dtype="float32")[0]
    two_talkers = clip[:48_000] + clip[56_000:104_000]
    for rate in (16_000, 44_100):
        audio, mixture = (signal.resample_poly(each, rate, 16_000) for each in (clip, two_talkers))
        inputs = {"clip": audio, "two talkers": mixture, "inverted": mixture * [1, -1]}
        for model, methods in _METHODS.items():
            for method, name in ((method, name) for method in methods for name in inputs):
                estimates = rtloc.locate(inputs[name], rate, model, method)
                case = f"{model} {method}, {name} at {rate} Hz"
                for field in ("time", "azimuth", "confidence", "active", "posterior", "talkers", "overall_azimuth"):
                    yield f"{case}: {field}", np.asarray(getattr(estimates, field), float)
                yield f"{case}: faulty", (estimates.condition != "ok").astype(float)
        for name, settings in _AID_SETTINGS.items():
            yield f"aid {name} at {rate} Hz", rtloc.HearingAid(rate, **settings).process(audio)
        for method in ("refined", "binaural+bss", "binaural"):
            separation = rtloc.separate(mixture, rate, 2, method)
            for field in ("sources", "azimuths", "masks"):
                yield f"separation by {method} at {rate} Hz: {field}", getattr(separation, field)


def main(commit: str) -> int:
    """Returns 1 if any result differs by more than the tolerance."""
    from scripts.support.checkout import ROOT, check_out, run_with  # the earlier commit may lack this module

    def outputs_of(checkout: Path, file: Path) -> dict[str, NDArray]:
        run_with(checkout, __file__, "--write", file)
        with np.load(file) as stored:
            return dict(stored)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old = outputs_of(check_out(commit, folder / "old"), folder / "old.npz")
        new = outputs_of(ROOT, folder / "new.npz")
    different = [
        case
        for case, before in old.items()
        if before.shape != new[case].shape or not np.allclose(before, new[case], 0, TOLERANCE, equal_nan=True)
    ]
    print(*different, f"{len(different)} of {len(old)} results differ by more than {TOLERANCE:g}", sep="\n")
    return int(bool(different))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        results: dict = dict(outputs())
        np.savez(sys.argv[2], **results)
    else:
        sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
