"""The server that runs are forked from. This module is light, so the server can start early."""

import multiprocessing
import os
from multiprocessing import forkserver
from multiprocessing.context import ForkServerContext


def start_server() -> ForkServerContext:
    """Returns at once. The server then imports torch while the caller does the same."""
    # glibc hands large blocks back to the system and faults them in again at every step, which
    # costs a tenth of a step. These keep them, in fewer and larger pages.
    os.environ.setdefault("MALLOC_MMAP_MAX_", "0")
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**40))
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mbbench.experiments.preload"])
    forkserver.ensure_running()
    return context
