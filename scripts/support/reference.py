"""The kernels' twins in plain NumPy and SciPy, written from the equations. bench/ builds its baseline from them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

RATE, HOP, FRAME, MAX_LAG = 16000, 160, 320, 16


def erb_number(frequency):
    return 21.4 * np.log10(1 + 0.00437 * frequency)


CENTRES = (10 ** (np.linspace(erb_number(80), erb_number(8000), 32) / 21.4) - 1) / 0.00437
POLES = np.exp(2 * np.pi * (1j * CENTRES - 1.019 * 24.7 * (1 + 0.00437 * CENTRES)) / RATE)
FILTERS = [([2 * (1 - abs(pole)) ** 4], np.poly([pole] * 4)) for pole in POLES]
BIN_WEIGHTS = np.array([abs(signal.freqz(b, a, np.arange(1, 257) * np.pi / 256)[1] / 2) ** 2 for b, a in FILTERS])
WINDOW = signal.get_window("hann", FRAME)


def remove_dc(samples, state):
    """A 20 Hz high-pass on (2, n); `state` is (2, 1)."""
    return signal.lfilter([1, -1], [1, 2 * np.pi * 20 / RATE - 1], samples, zi=state)


def gammatone(samples, state):
    """Half-wave rectified bands (32, 2, n) of (2, n); `state` (32, 2, 4) is updated."""
    bands = np.empty((32, *samples.shape))
    for band, (b, a) in enumerate(FILTERS):
        filtered, state[band] = signal.lfilter(b, a, samples, zi=state[band])
        bands[band] = filtered.real
    return np.maximum(bands, 0)


def cues(bands):
    """Pearson's correlation at 33 lags and the log energy ratio (32, 34) of the last frame of (32, 2, 16 + 320)."""
    delayed = sliding_window_view(bands, FRAME, axis=2)[:, :, ::-1]  # by delay, 0 to 16
    totals = [np.cumsum(np.pad(x, ((0, 0), (0, 0), (1, 0))), axis=2) for x in (bands, bands * bands)]
    plain, squares = ((total[..., FRAME:] - total[..., :-FRAME])[..., ::-1] for total in totals)
    norms = np.sqrt(np.maximum(squares - plain * plain / FRAME, 0)) + 1e-12
    products = np.vecdot(delayed, delayed[:, ::-1, :1])
    both = (products - plain * plain[:, ::-1, :1] / FRAME) / (norms * norms[:, ::-1, :1])
    energy = squares[..., 0] + 1e-18
    return np.column_stack([both[:, 1, :0:-1], both[:, 0], np.log(energy[:, 0] / energy[:, 1])])


def spectrum(frame):
    """Bins 1 to 256 of a frame (2, 320)."""
    return np.fft.rfft(frame * WINDOW, 512)[:, 1:]


def magnitudes(frame):
    """Band magnitudes (2, 32)."""
    return np.sqrt(abs(spectrum(frame)) ** 2 @ BIN_WEIGHTS.T)


def update_activations(atoms, frames, activations, sparsity, updates):
    """Atoms are (atoms, bands); frames (..., bands); activations (..., atoms)."""
    projection = frames @ atoms.T
    for _ in range(updates):
        activations = np.maximum(activations * projection / (activations @ atoms @ atoms.T + sparsity), 1e-6)
    return activations


def update_atoms(atoms, wanted, modelled):
    """One normalised multiplicative step, given H'X and H'(model) for these atoms."""
    along = [np.sum(part * atoms, axis=1, keepdims=True) * atoms for part in (modelled, wanted)]
    atoms = np.maximum(atoms * (wanted + along[0]) / (modelled + along[1]), 1e-6)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


class OnlineNmf:
    def __init__(self, state, updates=10):
        """Start from the atoms and sparsities of the engine's fresh state."""
        count, self.fixed, self.updates = state["count"][0], state["fixed"][0], updates
        self.atoms, self.sparsity = state["atoms"][0, :count].astype(float), state["sparsity"][0, :count]
        self.activations, self.level, self.frames = np.zeros(count), 0.0, 0
        self.by_frame, self.by_pair = np.zeros((count - self.fixed, 32)), np.zeros((count - self.fixed, count))

    def separate(self, frame):
        """Target and masker of one frame (32,)."""
        self.frames += 1
        self.level += (frame @ frame - self.level) * max(1 / self.frames, 0.01)
        norm, k = np.sqrt(self.level), self.fixed
        x = frame / norm + 1e-6
        h = update_activations(self.atoms, x, np.maximum(self.activations, 1e-3), self.sparsity, self.updates)
        parts = norm * h[:k] @ self.atoms[:k], norm * h[k:] @ self.atoms[k:]
        self.activations = h
        self.by_frame = 0.99 * self.by_frame + np.outer(h[k:], x)
        self.by_pair = 0.99 * self.by_pair + np.outer(h[k:], h)
        self.atoms[k:] = update_atoms(self.atoms[k:], self.by_frame, self.by_pair @ self.atoms)
        return parts


def weights(target, masker, beta):
    """Eq. 4 and 5."""
    ratio = np.square(target / masker)
    return (ratio / (ratio + 1)) ** beta


def product(posteriors, band_weights):
    """One hop's term of Eq. 3, from posteriors (32, 37)."""
    logs = band_weights @ np.log(posteriors + 1e-7)
    term = np.exp(logs - logs.max())
    return term / term.sum()
