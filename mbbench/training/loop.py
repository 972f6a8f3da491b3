"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mbbench.training.job import Job
from mbbench.training.model import Stage

Report = Callable[[str, int, int], None]
"""Takes what is happening, the steps done and the most that there can be."""


@dataclass
class Training:
    validation: pd.DataFrame | None = None
    """The validation examples, as scored by the weights that were kept."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    still_improving: bool = False
    seconds: float = 0.0
    """In training steps alone."""


def make_optimizer(stage: Stage) -> torch.optim.Optimizer:
    return torch.optim.Adam(stage.parameters, lr=stage.learning_rate, fused=True)


def step(job: Job, optimizer: torch.optim.Optimizer, batch: Any) -> Tensor:
    job.model.zero_grad()
    total = torch.zeros((), device=job.device.name)
    for loss in job.losses(batch):
        loss.backward()
        total += loss.detach()
    optimizer.step()
    return total


def train(job: Job, seed: int, report: Report = lambda *_: None) -> Training:
    """Train through the model's stages, and leave it with its best validated weights."""
    training = Training()
    for index, stage in enumerate(job.model.stages()):
        _train_stage(job, stage, np.random.default_rng([seed, index]), training, report)
    if training.validation is None:
        training.validation = job.examples("validation")
    return training


def _train_stage(
    job: Job, stage: Stage, rng: np.random.Generator, training: Training, report: Report
) -> None:
    optimizer = make_optimizer(stage)
    best_score, best_round, best_weights, steps = -math.inf, 0, {}, 0
    for round_ in range(1, job.max_rounds + 1):
        started = time.perf_counter()
        job.model.train()
        batches = job.batches(rng)
        most_steps = steps + len(batches) * (job.max_rounds - round_ + 1)
        total = torch.zeros((), device=job.device.name)
        for batch in batches:
            total += step(job, optimizer, batch)
            steps += 1
            report(stage.name, steps, most_steps)
        loss = total.item() / len(batches)
        training.seconds += time.perf_counter() - started
        if not math.isfinite(loss):
            raise ArithmeticError(f"the loss diverged within {steps} steps")

        report("validating", steps, most_steps)
        examples = job.examples("validation")
        score = job.measure(examples)[job.metrics.WATCHED]
        training.curve.append({"stage": stage.name, "step": steps, "loss": loss, "score": score})
        if score > best_score:
            best_score, best_round, training.validation = score, round_, examples
            best_weights = {name: value.clone() for name, value in job.model.state_dict().items()}
        elif round_ - best_round >= job.model.config.patience:
            break
    job.model.load_state_dict(best_weights)
    training.still_improving = best_round == job.max_rounds
