"""Calling Numba kernels beside torch. They serve float32 on a CPU, and need no C compiler."""

from functools import cache

import numba
import torch
from torch import Tensor


def has_kernels(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and tensor.dtype == torch.float32


@cache
def _start_threads() -> int:
    """Numba joins torch's OpenMP threads, and in starting resets their number."""
    threads = torch.get_num_threads()
    available = numba.get_num_threads()
    torch.set_num_threads(threads)
    return available


def threads() -> int:
    """Call this before a parallel kernel, which then uses as many threads as torch does."""
    count = min(torch.get_num_threads(), _start_threads())
    numba.set_num_threads(count)
    return count
