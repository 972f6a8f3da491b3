"""The errors that users see as one message."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A file, option or setting that cannot be used. The message names the cause."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = sorted(set(known))
    close = get_close_matches(name, choices, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return InputError(f"unknown {kind} {name!r}. {hint}Known: {', '.join(choices) or 'none'}")
