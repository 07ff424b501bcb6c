"""The device that networks are trained on."""

import numpy as np
import torch
from torch import Tensor


def training_device() -> torch.device:
    """Choose the accelerator that PyTorch offers, such as CUDA or MPS, or else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Move a batch to the device as float32. It is converted after the transfer, since it is often float16."""
    return torch.from_numpy(array).to(device).float()
