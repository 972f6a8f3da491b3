"""Suites that are derived from a model: its ablations and its sweeps."""

from collections.abc import Sequence

from mbbench.errors import InputError
from mbbench.experiments.metrics import METRICS
from mbbench.experiments.registry import model_class
from mbbench.experiments.suite import Row, Suite


def _study(name: str, title: str, kind: str, rows: Sequence[Row | str], model: str) -> Suite:
    task = model_class(model).task
    values = {"name": name, "title": title, "kind": kind, "task": task, "models": rows}
    return Suite.checked(values | {"metrics": METRICS[task].BRIEF}, name)


def ablation(model: str) -> Suite:
    card = model_class(model).card
    if not card.ablations:
        raise InputError(f"{model} has no named ablations")
    rows = [model, *(f"{model}:{variant}" for variant in card.ablations)]
    return _study(f"ablate-{model}", f"Ablations of {card.label}", "ablation", rows, model)


def depth_sweep(models: Sequence[str], depths: Sequence[int]) -> Suite:
    """Every row is tested against the first model at the first depth."""
    if not (models and depths):
        raise InputError("a depth sweep needs at least one model and one depth")
    for model in models:
        if "layers" not in model_class(model).config_class.model_fields:
            raise InputError(f"{model} has no layers")
    rows = [
        Row(
            model=model,
            variant=f"layers={n}",
            label=f"{n} layer{'s' * (n > 1)}",
            settings={"layers": n},
            x=n,
        )
        for model in models
        for n in depths
    ]
    name = f"depth-{model_class(models[0]).task}"
    return _study(name, "Accuracy against depth", "sweep", rows, models[0])
