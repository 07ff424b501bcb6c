"""Real-time binaural talker localization: an azimuth every 10 ms from two ear microphones."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rtloc.aid.hearing_aid import HearingAid
    from rtloc.dsp.channel_correction import Mend
    from rtloc.errors import RtlocError
    from rtloc.grid import AZIMUTHS
    from rtloc.live.aid.live_aid import wear
    from rtloc.live.live_localizer import listen
    from rtloc.localization.estimates import Estimates
    from rtloc.localization.localizer import Localizer, locate
    from rtloc.localization.turns import Turn
    from rtloc.model.model import Model
    from rtloc.separation.separator import Separation, separate

# ONNX Runtime reads this as it is imported. Otherwise it stores a device ID and sends telemetry to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"

__all__ = [
    "AZIMUTHS",
    "Estimates",
    "HearingAid",
    "Localizer",
    "Mend",
    "Model",
    "RtlocError",
    "Separation",
    "Turn",
    "listen",
    "locate",
    "separate",
    "wear",
]

# Loaded on first use, so that `import rtloc` and `rtloc --help` do not wait for numba and ONNX Runtime.
_MODULE_OF = {
    "AZIMUTHS": "grid",
    "Estimates": "localization.estimates",
    "HearingAid": "aid.hearing_aid",
    "Localizer": "localization.localizer",
    "Mend": "dsp.channel_correction",
    "Model": "model.model",
    "RtlocError": "errors",
    "Separation": "separation.separator",
    "Turn": "localization.turns",
    "listen": "live.live_localizer",
    "locate": "localization.localizer",
    "separate": "separation.separator",
    "wear": "live.aid.live_aid",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("rtloc.version").version()
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'rtloc' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"rtloc.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
