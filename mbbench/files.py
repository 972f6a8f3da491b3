"""Writing files so that a reader never sees half of one, and two writers never meet."""

import fcntl
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp


def _scratch_prefix(path: Path) -> str:
    return f".partial-{path.name[:100]}-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and move the file or folder made there to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(mkdtemp(prefix=_scratch_prefix(path), dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rename(scratch / f"{path.name}.replaced")  # rename cannot overwrite a folder
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # as when the disk is full
            error.filename = str(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def exclusive(path: Path, *related: Path) -> Iterator[None]:
    """Wait until no other process is making `path`, and clear away what a killed one left of it
    and of the `related` paths.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    while True:
        with lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not _is_at(file.fileno(), lock):
                continue  # the last holder removed the file that this one waited on
            try:
                for made in (path, *related):
                    for scratch in made.parent.glob(glob.escape(_scratch_prefix(made)) + "*"):
                        shutil.rmtree(scratch, ignore_errors=True)
                yield
                return
            finally:
                lock.unlink(missing_ok=True)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
