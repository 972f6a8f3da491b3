"""Grids as booktabs tables, in a file that compiles by itself or can be \\input."""

import re
import unicodedata
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from mbbench.report.grid import Grid, slug

_SPECIAL = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    '"': r"\texttt{\char34}",
    # A row that starts with one of these would be read as an option of the line break before it.
    "[": "{[}",
    "*": "{$\\ast$}",
    # Symbols come from the math fonts, which every TeX installation has as outlines.
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "→": r"$\rightarrow$",
    "–": "--",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


def escape(text: object) -> str:
    """What pdflatex's default fonts lack is shown as its code point."""

    def replace(match: re.Match[str]) -> str:
        character = match[0]
        if character in _SPECIAL:
            return _SPECIAL[character]
        letter, *accents = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and len(accents) == 1 and accents[0] in _ACCENTS:
            return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
        return character if " " <= character <= "~" else f"(U+{ord(character):04X})"

    return re.sub(
        r"[^A-Za-z0-9 ]", replace, unicodedata.normalize("NFC", " ".join(str(text).split()))
    )


def to_latex(grids: Sequence[Grid]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        block_start_string="<%",
        block_end_string="%>",
        variable_start_string="<<",
        variable_end_string=">>",
        comment_start_string="<#",
        comment_end_string="#>",
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
        finalize=escape,  # every value, so that none can be forgotten
    )
    return environment.get_template("tables.tex.j2").render(grids=grids, slug=slug)
