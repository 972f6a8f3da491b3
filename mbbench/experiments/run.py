"""One run: a pure function of data, model, settings and seed."""

import platform
import time
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import safetensors.torch
import torch

from mbbench.config import Config
from mbbench.experiments.keys import digest, source_digest
from mbbench.experiments.memory import peak_memory
from mbbench.experiments.records import Presentation, Rates, RunRecord
from mbbench.experiments.registry import job_class, model_class
from mbbench.experiments.store import Store
from mbbench.experiments.timing import median_seconds, stepper
from mbbench.training.device import Device
from mbbench.training.job import Job
from mbbench.training.loop import Report, train

_TIMING_SECONDS = 0.3
_VERSIONED = (
    "mbbench",
    "torch",
    "numpy",
    "scikit-learn",
    "reformer-pytorch",
    "linear-attention-transformer",
)


def presentation(model: str) -> Presentation:
    card = model_class(model).card
    return Presentation(
        model=model,
        label=card.label,
        citation=card.citation,
        control=card.control,
        adapted=card.adapted,
    )


def model_source(model: str) -> str:
    """A hash of the code that computes a model's runs: its own, its task's and the loop's."""
    own = model_class(model)
    return source_digest(own.__module__, job_class(own.task).__module__, train.__module__)


@dataclass(frozen=True)
class Run:
    model: str
    config: Config
    data: Any
    """As the task prepared it."""
    seed: int
    device: Device

    @property
    def task(self) -> str:
        return model_class(self.model).task

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return {
            "data": self.data.digest,
            "protocol": self.data.protocol.model_dump(mode="json"),
            "settings": self.config.model_dump(mode="json"),
            "seed": self.seed,
            "precision": self.device.precision,
        }

    @cached_property
    def source(self) -> str:
        """Fixed when first read, and carried into the process that performs the run."""
        return model_source(self.model)

    @cached_property
    def key(self) -> str:
        return digest([self.model, self.inputs, self.device.kind, self.source])

    def create_job(self) -> Job:
        torch.manual_seed(self.seed)
        return job_class(self.task).create(
            model_class(self.model), self.config, self.data, self.device
        )

    def perform(self, store: Store, report: Report = lambda *_: None) -> None:
        if self.source != model_source(self.model):
            raise RuntimeError("the source changed while the command ran; repeat the command")
        started = time.perf_counter()
        job = self.create_job()
        training = train(job, self.seed, report)
        examples: dict[str, Any] = {"validation": training.validation, "test": job.examples("test")}
        state = {name: value.contiguous() for name, value in job.model.state_dict().items()}
        weights = safetensors.torch.save(state)
        record = RunRecord(
            **presentation(self.model).model_dump(),
            **self.inputs,
            key=self.key,
            task=self.task,
            metrics={split: job.measure(frame) for split, frame in examples.items()},
            curve=training.curve,
            still_improving=training.still_improving,
            training_seconds=training.seconds,
            total_seconds=time.perf_counter() - started,
            parameters=job.model.parameter_count,
            **peak_memory(self.device),
            rates=_rates(job),
            hardware=self.device.describe(),
            versions={"python": platform.python_version()}
            | {name: version(name) for name in _VERSIONED},
        )
        store.save_run(record, examples, weights)


def _rates(job: Job) -> Rates | None:
    train_on = stepper(job)
    if train_on is None:
        return None
    size = job.model.config.batch_size
    workload = job.workload(size)
    scoring = median_seconds(workload.score, job.device, _TIMING_SECONDS)
    train_on(job.workload(1))  # the optimizer allocates its state in its first step
    training = median_seconds(partial(train_on, workload), job.device, _TIMING_SECONDS)
    return Rates(train_samples_per_s=size / training, infer_samples_per_s=workload.scored / scoring)
