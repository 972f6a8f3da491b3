"""A dataset's counts and audit, as text."""

import textwrap
from collections.abc import Iterator
from typing import Any

from tabulate import tabulate


def facts_text(facts: dict[str, Any]) -> str:
    counts = _lines({key: value for key, value in facts.items() if key != "audit"})
    table = tabulate(counts, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
    findings = (
        textwrap.fill(
            f"{'!' if found['warning'] else ' '} {found['check']}: {found['message']}",
            100,
            subsequent_indent="    ",
        )
        for found in facts["audit"]
    )
    return "\n".join([table, "", "Audit (!: bears on the results)", *findings, ""])


def _lines(facts: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        label = "  " * depth + (key if depth else key.replace("_", " "))
        if isinstance(value, dict):
            yield label, ""
            yield from _lines(value, depth + 1)
        else:
            yield label, {int: "{:,}", float: "{:,.3f}"}.get(type(value), "{}").format(value)
