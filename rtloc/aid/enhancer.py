"""The localizer, and behind it the network that gives the aid's two beams their statistics and their gains."""

from collections.abc import Iterator

from rtloc.aid import beam_steering
from rtloc.frontend.frontend import FrontEnd
from rtloc.grid import BANDS, Floats, Records
from rtloc.jit.compile import new_state
from rtloc.localization.tracker.tracker import Tracker
from rtloc.model.model import Model
from rtloc.model.onnx_session import BoundGraph, Session

_INPUT_SHAPES = [[beam_steering.FEATURES, BANDS], [BANDS, beam_steering.MEMORY]]


def bind_steering(session: Session, state: Records) -> BoundGraph:
    """Tie the network to one record of `rtloc.aid.beam_steering.STATE`."""
    inputs, outputs = (
        {n: state[n][0] for n in names} for names in (("features", "memory"), ("outputs", "next_memory"))
    )
    return BoundGraph(session, inputs, outputs)


class Steering:
    """One stream's. After each hop, `state` holds the beams' projectors and the network's gains."""

    def __init__(self, model: Model, sample_rate: int, check_channels: bool = True) -> None:
        model.require("aid", "the hearing aid")
        self.front_end, self._tracker = FrontEnd(model, sample_rate, check_channels), Tracker(model)
        self.state = new_state(beam_steering.STATE, **beam_steering.FRESH)
        self._network = bind_steering(model.session("aid", _INPUT_SHAPES), self.state)

    def reset(self) -> None:
        """Forget all input."""
        self.front_end.reset()
        self._tracker.reset()
        self.forget_beams()

    def forget_beams(self) -> None:
        """Start the network and the beams afresh."""
        self.state[:] = new_state(beam_steering.STATE, **beam_steering.FRESH)

    def hops(self, audio: Floats, held: float) -> Iterator[Records]:
        """Take at most `front_end.capacity` frames, and yield each hop's result. `held` is an azimuth or NaN."""
        if evidence := self.front_end.feed(audio):
            tracker = self._tracker
            results = tracker.combine(evidence)
            for t in range(len(results)):
                beam_steering.describe(
                    self.state, evidence.frames, evidence.posterior, tracker.inputs, tracker.outputs, t, held
                )
                self._network.run()
                beam_steering.steer(self.state, evidence.frames, t)
                yield results[t : t + 1]
