import ast
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parent.parent
PACKAGES = {"mbbench": "mbbench", "baselines": "mbbench_baselines"}
# A package may import only those on later lines.
LAYERS = [
    ["cli"],
    ["report", "checks"],
    ["experiments"],
    ["models"],
    ["conversion", "ranking"],
    ["training"],
    ["data"],
]


def imported_modules(file):
    modules = []
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.append(node.module)
    return [module for module in modules if module.startswith("mbbench")]


def test_the_wheel_holds_every_file(tmp_path):
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    expected = set()
    for folder, package in PACKAGES.items():
        copy = shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
        expected |= {
            f"{package}/{file.relative_to(copy)}" for file in copy.rglob("*") if file.is_file()
        }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path],
        check=True,
        capture_output=True,
    )
    [wheel] = tmp_path.glob("dist/*.whl")
    assert {name for name in ZipFile(wheel).namelist() if ".dist-info" not in name} == expected


def test_imports_point_one_way():
    depth = {package: index for index, layer in enumerate(LAYERS) for package in layer}
    for package in depth:
        for file in (ROOT / "mbbench" / package).rglob("*.py"):
            for other in {module.split(".")[1] for module in imported_modules(file)} - {package}:
                assert depth.get(other, len(LAYERS)) > depth[package] and other != "models", (
                    file,
                    other,
                )


def test_baselines_use_only_the_public_api():
    used = {
        module for file in (ROOT / "baselines").rglob("*.py") for module in imported_modules(file)
    }
    assert used == {"mbbench.conversion.api", "mbbench.ranking.api"}
