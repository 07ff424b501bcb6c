"""The paper's two validation phases as a seeded search: ranks and sparsities first, then beta."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import optuna
from scipy import signal

from rtloc.dsp import nmf
from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import WINDOW, magnitudes_of
from rtloc.frontend.dictionary import start_nmf, with_dictionary
from rtloc.frontend.evidence import Evidence
from rtloc.frontend.frontend import evidence_of
from rtloc.grid import BANDS, FFT_SIZE, HOP, Floats, grid_error
from rtloc.localization.estimates import Estimates
from rtloc.localization.methods import OFFLINE, new_combiner
from rtloc.localization.weighted.combiners import Weighted, ratio_masks
from rtloc.model.model import Model
from rtloc.model.settings import Settings
from rtloc.progress import Report
from rtloc.scenes.protocol import Protocol, Scene
from rtloc.training.weighted.dictionary import fit_dictionary

SPEECH_RANKS = (8, 16, 32, 64)
MASKER_RANKS = (2, 4, 8, 16)
LOG2_BETAS = [step / 2 for step in range(-6, 23)]
_BAND_OF_BIN = BIN_WEIGHTS.argmax(axis=1)

type Score = Callable[[Model, str, Floats], float]
"""How well a method's settings do in one scene, given its ratio masks there."""
type Metric = Callable[[Scene, Evidence], Score]


def percent_correct(scene: Scene, evidence: Evidence) -> Score:
    """Score answers within 5 degrees. Of two settings that tie on that, the one with more exact answers wins."""
    azimuth = scene.azimuth

    def score(model: Model, method: str, masks: Floats) -> float:
        error = grid_error(Estimates(Weighted(model, method).combine_masks(evidence, masks)).overall_azimuth, azimuth)
        return float(100 * (error <= 5) + (error == 0))

    return score


def distortion_ratio(scene: Scene, evidence: Evidence) -> Score:
    """Score the SDR in dB of the mixture masked by the weights. As in BSS-eval, a fixed filter is no distortion."""
    stft = signal.ShortTimeFFT(WINDOW, HOP, 1, mfft=FFT_SIZE)
    hops = len(evidence.hops)
    target, mixture = (stft.stft(sound, p0=0, p1=hops)[:, 1:].mT for sound in (scene.target, scene.audio.T))
    cross = (mixture * target.conj()).astype(np.complex64)
    power = np.square(np.abs(mixture)).sum(0).astype(np.float32)
    target_power = np.square(np.abs(target)).sum(axis=1)

    def score(model: Model, method: str, masks: Floats) -> float:
        logs = np.log(masks + 1e-30) * model.settings[method].beta
        gains = np.exp(np.maximum(logs - logs.max(), -40))[:, _BAND_OF_BIN]
        signal_energy = (np.square(np.abs((gains * cross).sum(axis=1)), dtype=float) / target_power).sum()
        distortion_energy = (np.square(gains) * power).sum(dtype=float) - signal_energy
        return float(10 * np.log10(signal_energy / max(distortion_energy, 1e-6 * signal_energy)))

    return score


@dataclass(frozen=True)
class Search:
    """The search for one method's settings."""

    method: str
    protocol: Protocol
    spectra: Floats | None = None
    """Speech for an NMF method's dictionary. A method without one has no first phase."""
    metric: Metric = percent_correct
    first_beta: float = 0.5
    equalisation: float = 0.0
    like: str | None = None
    """If set, the first phase is skipped. The search takes this method's sparsities, and twice the largest ranks."""


@dataclass(frozen=True)
class Effort:
    """How large the search is."""

    trials: int
    first_scenes: int
    second_scenes: int


def _masks(model: Model, method: str, scene: Scene | None, evidence: Evidence) -> Floats:
    if method == "oracle":
        assert scene is not None
        return ratio_masks(magnitudes_of(scene.target), magnitudes_of(scene.masker))
    if method == "nmf":  # the NMF in the evidence ran with other settings, so it runs again here
        magnitudes = np.ascontiguousarray(evidence.hops["magnitudes"])
        target, masker = np.zeros((2, len(magnitudes), 1, BANDS), np.float32)
        nmf.separate_hops_online(start_nmf(model, method), magnitudes, target[:, 0], masker[:, 0])
        return ratio_masks(target, masker)
    combiner = new_combiner(model, method)
    assert isinstance(combiner, Weighted)
    return combiner.masks(evidence.hops)


def _analysed_scenes(model: Model, protocol: Protocol, numbers: range) -> Iterator[tuple[Scene, Evidence]]:
    for number in numbers:
        scene = protocol.scene(number)
        yield scene, evidence_of(model, scene.audio, check_channels=False, cue_sets=1)


def tune(model: Model, search: Search, effort: Effort, seed: int, report: Report) -> Model:
    """Return the model with one method's settings and dictionary, chosen on the search's scenes."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    method = search.method
    if search.like and search.spectra is not None:
        settings = replace(model.settings[search.like], masker_atoms=2 * MASKER_RANKS[-1])
        atoms = fit_dictionary(search.spectra, 2 * SPEECH_RANKS[-1], settings.speech_sparsity)
        model = with_dictionary(model, method, atoms, settings)
    elif search.spectra is not None:
        model = _first_phase(model, search, search.spectra, effort, seed, report)

    settings = model.settings.get(method, Settings())
    candidates = {b: model.updated(settings={method: replace(settings, beta=2**b)}) for b in LOG2_BETAS}
    totals = dict.fromkeys(candidates, 0.0)
    numbers = range(effort.first_scenes, effort.first_scenes + effort.second_scenes)
    for done, (scene, evidence) in enumerate(_analysed_scenes(model, search.protocol, numbers), 1):
        masks = _masks(candidates[0], method, scene, evidence)
        score = search.metric(scene, evidence)
        for log2_beta, candidate in candidates.items():  # one pass over the scenes serves the whole grid
            totals[log2_beta] += score(candidate, method, masks)
        report(f"Tuning beta of {method}", done, len(numbers))
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GridSampler({"b": LOG2_BETAS}, seed))
    study.optimize(lambda trial: totals[trial.suggest_categorical("b", LOG2_BETAS)], n_trials=len(LOG2_BETAS))
    return candidates[study.best_params["b"]]


def _first_phase(model: Model, search: Search, spectra: Floats, effort: Effort, seed: int, report: Report) -> Model:
    method = search.method
    assert method == "nmf" or method in OFFLINE
    analysed = _analysed_scenes(model, search.protocol, range(effort.first_scenes))
    scenes = [(evidence, search.metric(scene, evidence)) for scene, evidence in analysed]
    dictionary = cache(lambda rank, sparsity: fit_dictionary(spectra, rank, sparsity))
    candidates: list[Model] = []

    def objective(trial: optuna.Trial) -> float:
        speech_rank = SPEECH_RANKS[trial.suggest_int("speech_rank", 0, len(SPEECH_RANKS) - 1)]
        masker_rank = MASKER_RANKS[trial.suggest_int("masker_rank", 0, len(MASKER_RANKS) - 1)]
        speech_sparsity = round(trial.suggest_float("speech_sparsity", 0.005, 0.8, log=True), 3)
        masker_share = trial.suggest_float("masker_share", 0, 1.2, step=0.1)  # relative to the speech's sparsity
        settings = Settings(
            search.first_beta,
            masker_rank,
            speech_sparsity,
            round(masker_share * speech_sparsity, 3),
            search.equalisation,
        )
        candidate = with_dictionary(model, method, dictionary(speech_rank, speech_sparsity), settings)
        candidates.append(candidate)
        scores = [score(candidate, method, _masks(candidate, method, None, evidence)) for evidence, score in scenes]
        report(f"Tuning ranks of {method}", len(candidates), effort.trials)
        return float(np.mean(scores))

    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=8, multivariate=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    # The first two trials use the paper's ranks: with a sparsity that suits rtloc's scale, and with the paper's own.
    for sparsity in (0.08, 0.015):
        study.enqueue_trial({"speech_rank": 3, "masker_rank": 3, "speech_sparsity": sparsity, "masker_share": 0})
    study.optimize(objective, n_trials=effort.trials)
    return candidates[study.best_trial.number]
