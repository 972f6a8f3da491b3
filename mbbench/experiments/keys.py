"""A run's key: a hash of everything that its result depends on."""

import ast
import hashlib
import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _source_file(module: str) -> Path | None:
    """Found without importing the module, though its top-level package must be loaded."""
    top, *rest = module.split(".")
    root = Path(str(sys.modules[top].__file__))
    if not rest:
        return root
    base = root.parent.joinpath(*rest)
    return next(
        (file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None
    )


def _imports(module: str, file: Path) -> Iterator[str]:
    package = module.split(".")[: None if file.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else []
            base = ".".join([*parents, *filter(None, [node.module])])
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


@cache
def source_digest(*modules: str) -> str:
    """Hash these modules and all that they import, directly or not, from their own packages."""
    packages = {module.partition(".")[0] for module in modules}
    sources: dict[str, str] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        if module in sources or module.partition(".")[0] not in packages:
            continue
        if file := _source_file(module):
            sources[module] = hashlib.sha256(file.read_bytes()).hexdigest()
            pending.extend(_imports(module, file))
    return digest(sources)
