"""Choosing the processor and the precision."""

import torch


def pick_device(index: int = 0) -> torch.device:
    """CUDA, MPS or the CPU. Workers on one node pass their index, to spread over its GPUs."""
    if torch.cuda.is_available():
        return torch.device("cuda", index % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def use_device(index: int) -> torch.device:
    """Pick a device, and make it the one that CUDA calls without a device go to."""
    device = pick_device(index)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def gpu_count() -> int:
    return torch.cuda.device_count()


def fast_dtype(device: torch.device, *, training: bool) -> torch.dtype:
    """Half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return torch.bfloat16 if native else torch.float32
    if not training:
        return torch.float16
    # Training in float16 needs loss scaling, whose skipped steps would put workers out of step.
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32
