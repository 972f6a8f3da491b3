"""Imported once by the server that runs are forked from."""

import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches it too, perhaps within an import

import torch._dynamo  # noqa: E402, F401  # an optimizer's first step imports it
