"""Choosing the processor and the precision."""

import logging
from functools import cache

import torch
from torch.nn import functional

from mapgen.errors import InputError

log = logging.getLogger(__name__)


def pick_device(name: str | None = None, *, index: int = 0) -> torch.device:
    """The named device, or else CUDA, MPS or the CPU. Workers on one node spread over its GPUs by `index`."""
    if name is None:
        gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
        return (
            _numbered(gpu, index) if gpu and _works_or_warns(_numbered(gpu, index)) else torch.device("cpu")
        )
    device = _numbered(name, index)
    if device.type != "cpu" and (fault := _fault_of(device)):
        raise InputError(
            f"The device {name} cannot be used ({fault}). Leave out --device, or give --device cpu."
        )
    return device


def use_device(name: str | None, *, index: int) -> torch.device:
    """Pick a device, and make it the one that CUDA calls without a device go to."""
    device = pick_device(name, index=index)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def default_workers(name: str | None) -> int:
    """One training process for each GPU, unless the name picks one device."""
    return torch.cuda.device_count() if name in (None, "cuda") and pick_device(name).type == "cuda" else 1


def fast_dtype(device: torch.device, *, training: bool) -> torch.dtype:
    """Half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cpu":
        native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
        return torch.bfloat16 if native else torch.float32
    if not training:
        return torch.float16
    # Training in float16 needs loss scaling, whose skipped steps would put workers out of step.
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def _numbered(name: str, index: int) -> torch.device:
    return (
        torch.device("cuda", index % max(1, torch.cuda.device_count()))
        if name == "cuda"
        else torch.device(name)
    )


@cache
def _works_or_warns(device: torch.device) -> bool:
    if fault := _fault_of(device):
        log.warning("Using the CPU, because %s does not work (%s).", device, fault)
    return not fault


@cache
def _fault_of(device: torch.device) -> str | None:
    """torch also reports GPUs that its build has no kernels for, so a small convolution is tried."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        functional.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        return str(error).partition("\n")[0].partition(". ")[0]
    return None
