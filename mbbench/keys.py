"""Keys: hashes of everything that a stored result depends on, its source code included."""

import ast
import hashlib
import json
import site
import sys
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_OWN_PACKAGES = {"mbbench", "mbbench_baselines"}
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _source_file(module: str) -> Path | None:
    """Found without importing the module."""
    top, *rest = module.split(".")
    loaded = sys.modules.get(top)
    spec = getattr(loaded, "__spec__", None) if loaded else find_spec(top)
    if spec is None:
        return None
    if not rest:
        return Path(spec.origin) if spec.has_location and spec.origin else None
    bases = [Path(folder).joinpath(*rest) for folder in spec.submodule_search_locations or ()]
    files = (file for base in bases for file in (base / "__init__.py", base.with_suffix(".py")))
    return next((file for file in files if file.is_file()), None)


@cache
def _imports(package: tuple[str, ...], source: bytes) -> list[str]:
    names: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else ()
            if base := ".".join([*parents, *filter(None, [node.module])]):
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def is_library(file: Path | str) -> bool:
    return str(file).startswith(_INSTALLED)


def source_digest(*modules: str) -> str:
    """Hash these modules and all that they import, directly or not, other libraries aside."""
    packages = _OWN_PACKAGES | {module.partition(".")[0] for module in modules}
    sources, seen, pending = [], set(), list(modules)
    while pending:
        if (module := pending.pop()) in seen:
            continue
        seen.add(module)
        file = _source_file(module)
        if not file or file.suffix != ".py":
            continue
        if module.partition(".")[0] in packages or not is_library(file):
            source = file.read_bytes()
            sources.append(hashlib.sha256(source).hexdigest())
            package = module.split(".")[: None if file.name == "__init__.py" else -1]
            pending += _imports(tuple(package), source)
    return digest(sorted(sources))
