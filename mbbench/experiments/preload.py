"""Imported once by the server that runs are forked from."""

import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches it too, perhaps within an import

from numba.core.registry import cpu_target  # noqa: E402

cpu_target.target_context.refresh()  # every run's first kernel would spend half a second on this
