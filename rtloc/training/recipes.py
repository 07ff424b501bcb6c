"""From a data folder to a model: the stages that train the default model, its tracker alone, or the paper's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.frontend.dictionary import with_dictionary
from rtloc.grid import Floats
from rtloc.localization.tracker.network import Sizes
from rtloc.model.model import Model
from rtloc.model.settings import Settings
from rtloc.progress import Report
from rtloc.scenes import protocol as protocols
from rtloc.scenes.corpus import by_subfolder
from rtloc.scenes.heads import Head
from rtloc.scenes.places import Places
from rtloc.scenes.protocol import Protocol
from rtloc.scenes.rooms import MeasuredRoom, Room, SimulatedRoom
from rtloc.training.aid.train import fit_aid
from rtloc.training.bands import pairs
from rtloc.training.bands.calibration import PAPER, REAL_LIFE, Size, calibrate, fit_network
from rtloc.training.classifier.dataset import ClassifiedSounds
from rtloc.training.classifier.train import fit_classifier
from rtloc.training.conditions import HeadCondition, bare_pairs, whole_circle, worn_microphones
from rtloc.training.decisions import Case, fit_decisions, protocol_cases, real_life_cases
from rtloc.training.separator.train import fit_separator
from rtloc.training.sounds import Bank, Sounds
from rtloc.training.tracker.train import fit_tracker
from rtloc.training.weighted.dictionary import fit_dictionary, speech_spectra
from rtloc.training.weighted.tuning import Effort, Search, distortion_ratio, tune

PAPER_HEAD = "kemar_tuberlin"
_UNRELIABLE_ROOMS = ("rostock_netzwerkakademie",)  # its labels look about 6 degrees off
# In this room the microphones are beside the ears. Two of its five directions are at 90 degrees, and they appear to be
# at 70. That does not bias a choice between settings, but it would lower every confidence.
_UNTYPICAL_ROOMS = ("aachen_aula",)
_FIRST_NMF = Settings(beta=4.0, masker_atoms=16, speech_sparsity=0.08)
TRACKER_STEPS = 10_000
FINE_TUNING_STEPS = 4_000
TRACKER_STREAMS = 40
SEPARATOR_STEPS = 5_600
AID_STEPS = 18_000
CLASSIFIER_STEPS = 9_000

type Stage = tuple[str, Callable[[Model], Model]]


def _without_rooms(protocol: Protocol, names: tuple[str, ...]) -> Protocol:
    return replace(protocol, places={name: place for name, place in protocol.places.items() if name not in names})


@dataclass(frozen=True)
class Recipe:
    """What the stages share. `effort` scales every count of examples, steps, scenes and trials."""

    data: Path
    work: Path
    seed: int
    effort: float
    report: Report

    def count(self, full: int, least: int = 2) -> int:
        """Scale the count `full` by the effort, but return at least `least`."""
        return max(round(full * self.effort), least)

    @cached_property
    def speech(self) -> Bank:
        """The training speech."""
        return Bank(by_subfolder(self.data / "speech" / "train"), self.work / "speech.npy", self.report)

    @cached_property
    def sounds(self) -> Sounds:
        """All the training sounds."""
        return Sounds.read(self.data, self.speech, self.work, self.report)

    @cached_property
    def heads(self) -> list[Head]:
        """The training heads, and their mirror images."""
        heads = protocols.heads_in(self.data / "heads" / "train")
        return heads + [head.mirrored() for head in heads]

    @cached_property
    def validation(self) -> Protocol:
        """The scenes that settings are chosen on."""
        return _without_rooms(protocols.standard(self.data, "val", self.seed), _UNRELIABLE_ROOMS)

    def spectra(self, room: Callable[[np.random.Generator], Room]) -> Floats:
        """Collect the band magnitudes of 500 sentences for a dictionary, as the paper does."""
        return speech_spectra(self.speech.draw, room, self.count(500, 8), np.random.default_rng([self.seed, 5]))

    def first_nmf(self, model: Model, spectra: Floats) -> Model:
        """Add a dictionary of the paper's size, which the front end uses until the search has chosen one."""
        atoms = fit_dictionary(spectra, 64, _FIRST_NMF.speech_sparsity)
        return with_dictionary(model, "nmf", atoms, _FIRST_NMF).updated(settings={"unweighted": Settings()})

    def tuned(self, model: Model, search: Search) -> Model:
        """Run one method's two validation phases."""
        effort = Effort(self.count(24), self.count(252), self.count(504))
        return tune(model, search, effort, self.seed, self.report)

    def tracker(self, model: Model, steps: int) -> Model:
        """Train the tracker.

        Users may calibrate the per-band network, and the tracker must still work behind it. So three networks are
        calibrated here, and some scenes are analysed with those.
        """
        heads = self.heads
        conditions = [HeadCondition(heads, model, 0.78), *bare_pairs(model, 0.1), *whole_circle(model, self.seed)]
        for number, head in enumerate([heads[len(heads) // 4], heads[-1], Head.bare(0.08)]):
            folder = self.work / f"calibration-{number}"
            if not folder.exists():
                calibrate(model, head, self.seed, 0.25 * self.effort, self.report).save(folder)
            conditions.append(HeadCondition([head], Model.load(folder), 0.04))
        settings = self.count(steps), TRACKER_STREAMS, self.seed, self.work / "tracker.pt", self.report
        return fit_tracker(model, conditions, self.sounds, Sizes(), *settings)

    def _protocol_cases(self, protocol: Protocol) -> Iterator[Case]:
        return protocol_cases(protocol, self.count(252, protocol.cycle // 4))

    def weighted_decisions(self, model: Model, protocol: Protocol) -> Model:
        """Fit the activity floor and the confidence of the paper's methods, which work only in scenes like its own."""
        protocol = _without_rooms(protocol, _UNTYPICAL_ROOMS)
        for method in ("unweighted", "nmf", "nmf-offline", "apab"):
            model = fit_decisions(model, method, self._protocol_cases(protocol), self.report)
        return model

    def tracker_decisions(self, model: Model) -> Model:
        """Fit the tracker's activity floor and its confidence, on the protocol's scenes and on those of real life."""
        protocol = _without_rooms(self.validation, _UNTYPICAL_ROOMS)
        has_ambience = (self.data / "ambience" / "train").is_dir()
        places = Places.standard(self.data, "val", self.seed) if has_ambience else None
        cases = chain(self._protocol_cases(protocol), real_life_cases(protocol, places, self.count(90)))
        return fit_decisions(model, "tracker", cases, self.report)


def default_stages(recipe: Recipe) -> Iterator[Stage]:
    """Yield the default model's stages. It trains on many heads in simulated rooms, and chooses on validation sets."""
    heads, sounds, validation = recipe.heads, recipe.sounds, recipe.validation
    spectra = recipe.spectra(lambda rng: SimulatedRoom(heads[rng.integers(len(heads))], 0, 0))

    def networks(model: Model) -> Model:
        size = Size(recipe.count(400_000, 500), recipe.count(8_000, 20))
        checkpoint = recipe.work / "bands.pt"
        model = fit_network(model, heads, sounds, size, recipe.seed, recipe.report, checkpoint, REAL_LIFE)
        return recipe.first_nmf(model, spectra)

    def pair(name: str, model: Model) -> Model:
        size = Size(recipe.count(150_000, 500), recipe.count(5_000, 20))
        return pairs.fit_pair_network(model, name, sounds, size, recipe.seed, recipe.work / f"{name}.pt", recipe.report)

    def separator(model: Model) -> Model:
        steps = recipe.count(SEPARATOR_STEPS)
        checkpoint = recipe.work / "separator.pt"
        return fit_separator(model, heads, sounds, steps, recipe.seed, checkpoint, recipe.report)

    def aid(model: Model) -> Model:
        conditions = worn_microphones(model, heads, recipe.seed)
        return fit_aid(model, conditions, sounds, recipe.count(AID_STEPS), recipe.seed, recipe.work, recipe.report)

    def classifier(model: Model) -> Model:
        classified = ClassifiedSounds.read(recipe.data, sounds, recipe.work, recipe.report)
        steps = recipe.count(CLASSIFIER_STEPS)
        return fit_classifier(model, heads, classified, steps, recipe.seed, recipe.work, recipe.report)

    yield "networks", networks
    for search in (
        Search("nmf", validation, spectra, first_beta=2),
        Search("nmf-offline", validation, spectra, first_beta=2, equalisation=0.5),
        Search("apab", validation),
        Search("oracle", validation),
    ):
        yield search.method, partial(recipe.tuned, search=search)
    yield "decisions", partial(recipe.weighted_decisions, protocol=validation)
    for name in pairs.NETWORKS:
        yield name, partial(pair, name)
    yield "tracker", partial(recipe.tracker, steps=TRACKER_STEPS)
    yield "tracker-decisions", recipe.tracker_decisions
    yield "separator", separator
    yield "classifier", classifier
    yield "aid", aid


def tracker_stages(recipe: Recipe) -> Iterator[Stage]:
    """Yield the stages that train the default model's tracker further. All else comes from that model."""
    _ = recipe.validation  # a fault in the validation data should show before the long stage

    def tracker(empty: Model) -> Model:
        return recipe.tracker(Model.load().as_base().updated(training=empty.training), FINE_TUNING_STEPS)

    yield "tracker", tracker
    yield "tracker-decisions", recipe.tracker_decisions


def paper_stages(recipe: Recipe) -> Iterator[Stage]:
    """Yield the paper's stages. It trains on one anechoic KEMAR, and validates on Surrey's anechoic set or room D."""
    needed = [f"heads/train/{PAPER_HEAD}.sofa", "rooms/test/anechoic.sofa", "rooms/test/room_d.sofa"]
    if missing := [name for name in needed if not (recipe.data / name).is_file()]:
        raise RtlocError(f"the paper's recipe needs {', '.join(missing)} in {recipe.data}. See docs/data.md")
    head = Head.read(recipe.data / needed[0])
    anechoic, room_d = (MeasuredRoom.read(recipe.data / name) for name in needed[1:])
    speech, natural = (protocols.sounds_in(recipe.data / kind / "val") for kind in ("speech", "maskers"))
    dry, wet = (Protocol(speech, {"natural": natural}, {r.name: r}, seed=recipe.seed) for r in (anechoic, room_d))
    spectra = recipe.spectra(lambda _: anechoic)

    def networks(model: Model) -> Model:
        size = Size(recipe.count(100_000, 500), recipe.count(3_000, 20))
        sounds = Sounds(recipe.speech)
        checkpoint = recipe.work / "bands.pt"
        model = fit_network(model, [head], sounds, size, recipe.seed, recipe.report, checkpoint, PAPER)
        return recipe.first_nmf(model, spectra)

    yield "networks", networks
    for search in (
        Search("nmf-offline", dry, spectra),
        Search("nmf-rev", wet, recipe.spectra(lambda _: room_d)),
        Search("nmf-sdr", dry, spectra, metric=distortion_ratio),
        Search("nmf-high-rank", dry, spectra, like="nmf-offline"),
        Search("nmf", dry, spectra),
        Search("apab", dry),
        Search("oracle", dry),
    ):
        yield search.method, partial(recipe.tuned, search=search)
    yield "decisions", partial(recipe.weighted_decisions, protocol=dry)


RECIPES = {"default": default_stages, "tracker": tracker_stages, "paper": paper_stages}
