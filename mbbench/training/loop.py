"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mbbench.training.checkpoints import STOP, Checkpoints, Groups
from mbbench.training.job import Job
from mbbench.training.model import Stage
from mbbench.training.optimizer import Optimizer

Report = Callable[[str, int, int], None]
"""Takes what is happening, the steps done and the most that there can be."""


@dataclass
class Training:
    curve: list[dict[str, Any]] = field(default_factory=list)
    still_improving: bool = False
    samples: int = 0
    seconds: float = 0.0
    """In training steps alone."""


@dataclass
class _Place:
    """How far a stage has come."""

    stage: int = 0
    round: int = 0
    done: int = 0
    """Steps of this round."""
    steps: int = 0
    validated_at: int = 0
    best_score: float = -math.inf
    since_best: int = 0
    rng_before_round: Any = None
    rng: Any = None


def step(job: Job, optimizer: Optimizer, batch: Any) -> Tensor:
    job.model.zero_grad()
    total = torch.zeros((), device=job.device.name)
    for loss in job.losses(batch):
        loss.backward()
        total += loss.detach()
    optimizer.step()
    return job.team.sum(total) / job.team.size


def train(
    job: Job, seed: int, report: Report = lambda *_: None, checkpoints: Checkpoints | None = None
) -> tuple[Training, pd.DataFrame]:
    """Train through the model's stages, and leave it with its best validated weights.

    Also returns the validation examples, as those weights score them.
    """
    checkpoints = checkpoints or Checkpoints()
    state, saved = checkpoints.load()
    training, place = Training(**state.get("training", {})), _Place(**state.get("place", {}))
    job.fit()
    validation = None
    # Finished stages are passed through too, since a model changes as it leaves one.
    for index, stage in enumerate(job.model.stages()):
        if index == place.stage:
            validation = _StageRun(job, stage, seed, place, training, checkpoints, report)(saved)
            place = _Place(stage=index + 1)
    return training, job.examples("validation") if validation is None else validation


class _StageRun:
    def __init__(
        self,
        job: Job,
        stage: Stage,
        seed: int,
        place: _Place,
        training: Training,
        checkpoints: Checkpoints,
        report: Report,
    ) -> None:
        self.job, self.name, self.seed, self.place = job, stage.name, seed, place
        self.training, self.checkpoints, self.report = training, checkpoints, report
        self.optimizer, self.rng = Optimizer(stage), np.random.default_rng([seed, place.stage])
        self.loss = torch.zeros((), device=job.device.name)
        self.best_weights: dict[str, Tensor] = {}
        self.best_examples: pd.DataFrame | None = None

    def __call__(self, saved: Groups) -> pd.DataFrame | None:
        """Takes over `saved`, and empties it."""
        if saved:
            self._restore(saved)
            saved.clear()
        while self.place.round < self.job.max_rounds and self._round():
            self.place.round, self.place.done = self.place.round + 1, 0
        self.job.model.load_state_dict(self.best_weights)
        self.training.still_improving = self.place.since_best == 0
        return self.best_examples

    def _round(self) -> bool:
        """False when patience runs out."""
        job, place, generator = self.job, self.place, self.rng.bit_generator
        self.started = time.perf_counter()
        place.rng_before_round = generator.state
        batches = job.batches(self.rng)
        if place.done:
            generator.state = place.rng
        parts = math.ceil(len(batches) / job.model.config.validate_every)
        validations = {len(batches) * part // parts for part in range(1, parts + 1)}
        most_steps = place.steps - place.done + len(batches) * (job.max_rounds - place.round)
        job.model.train()
        for batch in batches[place.done :]:
            if self.checkpoints.due:
                self._save()
            if job.team.size > 1:  # each rank's dropout is its own, and needs no saved state
                entropy = [self.seed, place.stage, place.steps, job.team.rank]
                torch.manual_seed(np.random.default_rng(entropy).integers(2**63))
            self.loss += step(job, self.optimizer, batch)
            place.done, place.steps = place.done + 1, place.steps + 1
            self.training.samples += job.samples_in(batch)
            self.report(self.name, place.steps, most_steps)
            if place.done in validations:
                self.report("validating", place.steps, most_steps)
                self._validate()
                if place.since_best >= job.model.config.patience:
                    return False
        return True

    def _validate(self) -> None:
        job, place = self.job, self.place
        loss = self.loss.item() / (place.steps - place.validated_at)
        self.training.seconds += time.perf_counter() - self.started
        if not math.isfinite(loss):
            raise ArithmeticError(f"the loss diverged within {place.steps} steps")
        examples = job.examples("validation")
        score = job.metrics.watched(examples)
        point = {"stage": self.name, "step": place.steps, "loss": loss, "score": score}
        self.training.curve.append(point)
        place.validated_at, place.since_best = place.steps, place.since_best + 1
        if score > place.best_score:
            place.best_score, place.since_best, self.best_examples = score, 0, examples
            self.best_weights.clear()  # first, or two copies would be held at once
            self.best_weights |= {k: value.clone() for k, value in job.model.state_dict().items()}
        self.loss.zero_()
        job.model.train()
        self.started = time.perf_counter()

    def _save(self) -> None:
        self.job.device.synchronize()
        self.training.seconds += time.perf_counter() - self.started
        self.place.rng = self.rng.bit_generator.state
        groups = {
            "model": self.job.model.state_dict(),
            "best": self.best_weights,
            "optimizer": self.optimizer.state,
            "random": self.job.device.random_state(),
            "loss": {"sum": self.loss},
        }
        self.checkpoints.save(
            {"training": asdict(self.training), "place": asdict(self.place)}, groups
        )
        if STOP.is_set():
            raise KeyboardInterrupt
        self.started = time.perf_counter()

    def _restore(self, saved: Groups) -> None:
        self.job.model.load_state_dict(saved["model"])
        self.best_weights = saved.get("best", {})
        self.optimizer.restore(saved.get("optimizer", {}))
        self.job.device.restore_random_state(saved["random"])
        self.loss.copy_(saved["loss"]["sum"])
        self.rng.bit_generator.state = self.place.rng_before_round
