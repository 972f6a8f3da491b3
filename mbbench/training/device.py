"""Where a run computes, and in which precision."""

import platform
from dataclasses import dataclass

import torch

from mbbench.errors import InputError


@dataclass(frozen=True)
class Device:
    name: str = "cpu"
    precision: str = "fp32"

    @property
    def kind(self) -> str:
        return torch.device(self.name).type

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.precision == "bf16")

    def synchronize(self) -> None:
        if self.kind == "cuda":
            torch.cuda.synchronize(self.name)

    def describe(self) -> str:
        """Timings are comparable only where this is equal."""
        if self.kind == "cuda":
            return torch.cuda.get_device_name(self.name)
        processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        instructions = torch.backends.cpu.get_cpu_capability()
        return f"{processor} ({instructions}), {torch.get_num_threads()} threads"


def choose_device(name: str, precision: str) -> Device:
    """Resolve `auto` to the fastest that the hardware supports natively."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = torch.cuda.device_count()
    present = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name not in present:
        raise InputError(f"no device {name!r} here; available: {', '.join(present)}")
    if precision == "auto":
        if name == "cpu":
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        else:
            native = torch.cuda.get_device_capability(name) >= (8, 0)
        precision = "bf16" if native else "fp32"
    return Device(name, precision)
