"""The user's cache: downloads, and prepared data under keys that cover its content."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from mbbench.files import atomic, exclusive

_SIZES = "sizes.json"


def cache_folder(kind: str = "") -> Path:
    root = Path(os.environ.get("MBBENCH_CACHE") or user_cache_path("mbbench")).absolute()
    root.mkdir(parents=True, exist_ok=True)
    (root / kind).mkdir(mode=0o700, exist_ok=True)  # it holds copies of people's logs
    return root / kind


def cached(folder: Path, build: Callable[[Path], object]) -> Path:
    """`folder`, filled by `build` unless an earlier call did that and its files are whole."""
    if not _is_whole(folder):
        with exclusive(folder):
            if not _is_whole(folder):
                with atomic(folder) as draft:
                    draft.mkdir()
                    build(draft)
                    sizes = {file.name: file.stat().st_size for file in draft.iterdir()}
                    (draft / _SIZES).write_text(json.dumps(sizes))
    return folder


def _is_whole(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / _SIZES).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def prepared_bytes() -> int:
    return sum(file.stat().st_size for file in cache_folder("prepared").rglob("*"))


def clear_prepared() -> None:
    shutil.rmtree(cache_folder("prepared"))
