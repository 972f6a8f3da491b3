"""Calling a function in its own process, so that its memory is measured and its crash contained."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil
import torch

from mbbench.experiments.memory import MB
from mbbench.experiments.records import Status
from mbbench.experiments.registry import JOBS
from mbbench.training.loop import Report

T = TypeVar("T")
_POLL_SECONDS = 0.05


class RunError(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def refuse_over_limit(used_mb: float, limit_mb: float) -> None:
    if used_mb > limit_mb:
        raise RunError("oom", f"reached {used_mb:,.0f} MB, over the limit of {limit_mb:,.0f} MB")


def isolated(work: Callable[[Report], T], limit_mb: float, report: Report) -> T:
    """`work` must be picklable. Raises RunError if it fails or passes the memory limit."""
    # glibc hands large blocks back to the system and faults them in again at every step, which
    # costs a tenth of a step. These keep them. They are read when the fork server starts.
    os.environ.setdefault("MALLOC_MMAP_MAX_", "0")
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))
    context = multiprocessing.get_context("forkserver")
    # Imported once, in the server, these spare every run several seconds.
    jobs = [path.partition(":")[0] for path in JOBS.values()]
    context.set_forkserver_preload([__name__, "torch._dynamo", *jobs])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(work, sender), daemon=True)
    process.start()
    sender.close()
    used_mb = 0.0
    try:
        while True:
            with suppress(psutil.NoSuchProcess):
                used_mb = max(used_mb, psutil.Process(process.pid).memory_info().rss / MB)
            refuse_over_limit(used_mb, limit_mb)
            if not receiver.poll(_POLL_SECONDS):
                continue
            kind, payload = receiver.recv()
            if kind == "done":
                return payload
            if kind != "progress":
                raise RunError(kind, payload)
            report(*payload)
    except EOFError:
        process.join()
        # Near the machine's limit, the kernel kills the process before the check above sees it.
        starved = process.exitcode == -signal.SIGKILL and used_mb > limit_mb / 2
        message = f"the process ended with code {process.exitcode} at {used_mb:,.0f} MB"
        raise RunError("oom" if starved else "failed", message) from None
    finally:
        process.kill()
        process.join()
        receiver.close()


def _serve(work: Callable[[Report], Any], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    last_sent = 0.0

    def report(*progress: Any) -> None:
        nonlocal last_sent
        if time.monotonic() - last_sent > _POLL_SECONDS or progress[0] == "validating":
            sender.send(("progress", progress))
            last_sent = time.monotonic()

    try:
        outcome = "done", work(report)
    except Exception as error:
        exhausted = isinstance(
            error, MemoryError | torch.OutOfMemoryError
        ) or "can't allocate memory" in str(error)
        outcome = "oom" if exhausted else "failed", f"{type(error).__name__}: {error}"
    with suppress(BrokenPipeError):
        sender.send(outcome)
