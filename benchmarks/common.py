"""Running a command in a fresh process, and reading what it cost."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

MBBENCH = [sys.executable, "-m", "mbbench"]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float
    """Of the process itself, mapped files included."""
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def measure(*command: object, folder: Path | None = None, cache: Path | None = None) -> Cost:
    environment = os.environ | ({"MBBENCH_CACHE": str(cache)} if cache else {})
    words, started = list(map(str, command)), time.perf_counter()
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        process = subprocess.Popen(words, stdout=output, stderr=errors, cwd=folder, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{errors.read()}")
        return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())
