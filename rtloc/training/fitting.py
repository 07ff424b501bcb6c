"""The optimisation loop that every network shares: seeded, and resumable from a checkpoint."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from rtloc.grid import DIRECTIONS, STEP
from rtloc.io.output import new_file
from rtloc.progress import Report

_SAVE_EVERY = 60.0  # seconds


def on_grid(azimuths: torch.Tensor) -> torch.Tensor:
    """Turn azimuths (...) into distributions (..., 37) over their two nearest grid points. NaN gives zeros."""
    position = azimuths.nan_to_num(1e3)[..., None] / STEP + DIRECTIONS // 2
    return (1 - (position - torch.arange(DIRECTIONS, device=azimuths.device)).abs()).clamp(min=0)


def _orthogonal(gradient: torch.Tensor) -> torch.Tensor:
    """Approximate the closest orthogonal matrices to (..., rows, columns), by a Newton-Schulz iteration."""
    if gradient.shape[-2] > gradient.shape[-1]:
        return _orthogonal(gradient.mT).mT
    x = gradient / (gradient.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


def fit(
    module: torch.nn.Module,
    loss_at: Callable[[int], torch.Tensor],
    steps: int,
    learning_rate: float,
    checkpoint: Path | None,
    stage: str,
    report: Report,
    restart_every: int = 1,
) -> None:
    """Minimise `loss_at(step)`. If the loss depends only on the step, resuming a run does not change its result.

    Weight matrices follow their orthogonalised momentum (Muon, Jordan et al. 2024), which needs far fewer steps than
    Adam. All other parameters follow Adam. Checkpoints are saved at multiples of `restart_every` steps and at the end.
    """
    matrices = [p for p in module.parameters() if p.ndim > 1 and min(p.shape[-2:]) >= 8]
    adam = torch.optim.Adam([p for p in module.parameters() if all(p is not m for m in matrices)], betas=(0.9, 0.98))
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    first = 0
    if checkpoint and checkpoint.exists():
        weights, adam_state, momenta, first = torch.load(checkpoint, matrices[0].device, weights_only=True)
        module.load_state_dict(weights)
        adam.load_state_dict(adam_state)
    saved = time.monotonic()
    for step in range(first, steps):
        step_size = learning_rate * float(np.interp(step / steps, [0, 0.01, 0.3, 1], [0.05, 1, 1, 0.01]))
        adam.param_groups[0]["lr"] = step_size
        module.zero_grad()
        loss_at(step).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 2.0, error_if_nonfinite=True)
        adam.step()
        with torch.no_grad():
            for matrix, momentum in zip(matrices, momenta, strict=True):
                assert matrix.grad is not None
                direction = _orthogonal(matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95))
                matrix.mul_(1 - 0.02 * step_size).sub_(direction, alpha=0.2 * step_size * max(matrix.shape[-2:]) ** 0.5)
        done = step + 1
        report(stage, done, steps)
        if checkpoint and (done == steps or (done % restart_every == 0 and time.monotonic() > saved + _SAVE_EVERY)):
            with new_file(checkpoint) as draft:
                torch.save([module.state_dict(), adam.state_dict(), momenta, done], draft)
            saved = time.monotonic()
