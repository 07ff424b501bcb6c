"""The device that networks are trained on."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def training_device() -> torch.device:
    """Choose the accelerator that PyTorch offers, such as CUDA or MPS, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Move a batch to the device as float32. It is converted after the transfer, since it is often float16."""
    return torch.from_numpy(array).to(device).float()


def replayed(module: torch.nn.Module) -> Callable[..., tuple[Tensor, ...]]:
    """Run a module whose arguments always have the same shapes. Its results are valid until its next call.

    On CUDA, its kernels are recorded once and then replayed. A recurrent network has thousands of small ones, and
    launching each from Python would take far longer than running it.
    """
    is_recorded = False

    def run(*arguments: Tensor) -> tuple[Tensor, ...]:
        nonlocal is_recorded
        if arguments[0].is_cuda and not is_recorded:
            torch.cuda.make_graphed_callables(module, tuple(each.clone() for each in arguments))
            is_recorded = True
        return module(*arguments)

    return run
