import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mbbench.cli.app import main

pytest.register_assert_rewrite("tests.helpers")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MBBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if "MBBENCH_DATA" not in os.environ:
        pytest.skip("MBBENCH_DATA is not set")
    return Path(os.environ["MBBENCH_DATA"])


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run `mbbench ...` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def invoke(command, *arguments):
        monkeypatch.setattr(sys, "argv", ["mbbench", *command.split(), *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    yield invoke
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
