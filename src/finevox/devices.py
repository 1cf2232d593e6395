"""Choosing a device, and what it is good at."""

import ctypes
import platform

import torch

from finevox.errors import InputError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """ "auto" is the first CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device '{name}'. Expected auto, cpu, cuda or cuda:N.") from error
    is_present = device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    if device.type != "cpu" and not is_present:
        raise InputError(
            f"Device '{name}' is not available: PyTorch sees {torch.cuda.device_count()} CUDA "
            "GPU(s). Use --device cpu."
        )
    return device


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks for the rest of the process, up to 512 MiB of them.

    It would hand each layer's buffers back to the system and fault them in again, which takes
    a quarter of a training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 arithmetic. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # PyTorch's own switch, ATEN_CPU_CAPABILITY, can rule it out.
    is_allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.cpu._is_avx512_bf16_supported() and is_allowed


def fast_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def voxels_per_second(device: torch.device) -> float:
    """A nominal training rate of the smallest network. It is not timed, so that plans repeat."""
    if device.type == "cuda":
        return 1e6 * torch.cuda.get_device_properties(device).multi_processor_count
    return 6e5 * torch.get_num_threads() ** 0.8 * (2.5 if has_bfloat16(device) else 1)


def memory_bytes(device: torch.device) -> int:
    """What a plan may count on."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return 4 << 30
