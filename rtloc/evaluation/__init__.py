"""Protocols and scores. docs/evaluation.md shows how to run them on your own data or localizer."""

from rtloc.extras import require

require("eval")

from rtloc.evaluation.aid import AID_RATIOS, evaluate_aid  # noqa: E402
from rtloc.evaluation.aid_crowds import evaluate_aid_in_crowds  # noqa: E402
from rtloc.evaluation.aid_sounds import ProtectedSounds, evaluate_aid_on_sounds  # noqa: E402
from rtloc.evaluation.arrays import evaluate_array  # noqa: E402
from rtloc.evaluation.crowd import evaluate_crowd  # noqa: E402
from rtloc.evaluation.localization import evaluate  # noqa: E402
from rtloc.evaluation.meetings import evaluate_meetings  # noqa: E402
from rtloc.evaluation.recordings import evaluate_places, evaluate_recordings  # noqa: E402
from rtloc.evaluation.runner import Workers  # noqa: E402
from rtloc.evaluation.separation import Mixtures, evaluate_separation  # noqa: E402
from rtloc.evaluation.tracking import evaluate_endurance, evaluate_tracking  # noqa: E402
from rtloc.evaluation.turning import evaluate_turning  # noqa: E402
from rtloc.evaluation.voices import Voice, evaluate_voices, standard_voices  # noqa: E402
from rtloc.scenes.hearing_aids import standard_aids  # noqa: E402
from rtloc.scenes.places import Places  # noqa: E402
from rtloc.scenes.protocol import Protocol, heads_in, rooms_in, sounds_in, standard  # noqa: E402

__all__ = [
    "AID_RATIOS",
    "Mixtures",
    "Places",
    "ProtectedSounds",
    "Protocol",
    "Voice",
    "Workers",
    "evaluate",
    "evaluate_aid",
    "evaluate_aid_in_crowds",
    "evaluate_aid_on_sounds",
    "evaluate_array",
    "evaluate_crowd",
    "evaluate_endurance",
    "evaluate_meetings",
    "evaluate_places",
    "evaluate_recordings",
    "evaluate_separation",
    "evaluate_tracking",
    "evaluate_turning",
    "evaluate_voices",
    "heads_in",
    "rooms_in",
    "sounds_in",
    "standard",
    "standard_aids",
    "standard_voices",
]
