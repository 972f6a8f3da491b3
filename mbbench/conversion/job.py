"""Training and scoring one conversion model."""

import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from mbbench.conversion import metrics
from mbbench.conversion.backbone import Backbone
from mbbench.conversion.batches import Assembler, Batch
from mbbench.conversion.contracts import Encoder, Scorer
from mbbench.conversion.samples import ConversionData, Protocol, Samples, make_samples
from mbbench.conversion.settings import QUICK, NetworkConfig
from mbbench.data.arrays import starts_of
from mbbench.data.interactions import Interactions
from mbbench.data.log import EventLog
from mbbench.data.simulator import Shop
from mbbench.errors import InputError
from mbbench.training.device import Device
from mbbench.training.job import Job, Workload

# Events per micro-batch. This bounds memory and, on a CPU, keeps the work in cache.
MICRO_BATCH = {"cpu": 2**13, "cuda": 2**17}


class ConversionJob(Job):
    protocol_class = Protocol
    profiles: ClassVar = {"quick": QUICK, "paper": {}}
    default_shop = Shop(events=40_000)
    metrics: ClassVar[ModuleType] = metrics
    model: Scorer

    def __init__(
        self, model: Scorer, data: ConversionData, assemble: Assembler, device: Device
    ) -> None:
        super().__init__(model, device)
        self.data, self.assemble = data, assemble

    @classmethod
    def prepare(cls, content: EventLog | Interactions, protocol: Protocol) -> ConversionData:
        if not isinstance(content, EventLog):
            raise InputError("conversion needs an event log, and these pairs have no times")
        data = make_samples(content, protocol)
        data.refuse_if_unusable()
        _ = content.predecessors  # computed here once, not in every run's process
        return data

    @classmethod
    def check(cls, model_class: Any, config: Any, data: ConversionData) -> None:
        model_class.check(config, data.log.behaviors)

    @classmethod
    def create(
        cls, model_class: Any, config: Any, data: ConversionData, device: Device
    ) -> "ConversionJob":
        network = config if isinstance(config, NetworkConfig) else NetworkConfig()
        assemble = Assembler(data, network.min_count, device.name)
        if issubclass(model_class, Encoder):
            model: Scorer = Backbone(model_class, config, assemble.sizes)
        else:
            model = model_class(config, assemble.sizes)
        job = cls(model, data, assemble, device)
        model.fit(job._labelled(data.splits["train"]))
        return job

    @property
    def max_rounds(self) -> int:
        return self.model.config.epochs

    def batches(self, rng: np.random.Generator) -> Sequence[Samples]:
        config, train = self.model.config, self.data.splits["train"]
        kept = train.label | (rng.random(len(train)) < config.negative_share)
        order = rng.permutation(np.flatnonzero(kept))
        parts = np.array_split(order, math.ceil(len(order) / config.batch_size))
        return [train[part] for part in parts]

    def losses(self, batch: Samples) -> Iterator[Tensor]:
        # Dropping negatives raises the odds in training; the model's own logit stays calibrated.
        shift = -math.log(self.model.config.negative_share)
        for part, labels in self._labelled(batch):
            with self.device.autocast():
                logits, extra = self.model.forward_training(part, labels)
            loss = F.binary_cross_entropy_with_logits(logits + shift, labels, reduction="sum")
            yield (loss + extra) / len(batch)

    @torch.inference_mode()
    def logits(self, samples: Samples) -> np.ndarray:
        self.model.eval()
        scores = torch.empty(len(samples), device=self.device.name)
        with self.device.autocast():
            for part in self._micro_batches(samples):
                scores[part] = self.model(self.assemble(samples[part]))
        logits = scores.cpu().numpy()
        if not np.isfinite(logits).all():
            raise ArithmeticError("the model gave a score that is not finite")
        return logits

    def examples(self, split: str) -> pd.DataFrame:
        samples, log = self.data.splits[split], self.data.log
        columns = {
            "user": log.user_ids.take(log.user[samples.click]).to_pandas(),
            "item": log.item_ids.take(log.item[samples.click]).to_pandas(),
            "time": pd.to_datetime(log.time[samples.click], unit="ms", utc=True),
            "history": samples.length,
            "label": samples.label,
            "logit": self.logits(samples),
        }
        return pd.DataFrame(columns)

    def workload(self, size: int) -> Workload:
        train = self.data.splits["train"]
        draw = train[np.random.default_rng(0).integers(len(train), size=size)]
        return Workload(
            draw, lambda: self.logits(draw), size, lambda n: self.logits(draw[np.array([n % size])])
        )

    @property
    def smallest_workload(self) -> int:
        held = self.model.rows_held(np.array([self.data.protocol.length]))[0]
        return max(1, int(MICRO_BATCH[self.device.kind] // (held + 1)))

    def _labelled(self, samples: Samples) -> Iterator[tuple[Batch, Tensor]]:
        for part in self._micro_batches(samples):
            yield (
                self.assemble(samples[part]),
                self.assemble.tensor(samples.label[part], np.float32),
            )

    def _micro_batches(self, samples: Samples) -> list[np.ndarray]:
        """Indexes of samples, in parts of similar length and equal cost."""
        order = np.argsort(samples.length, kind="stable")
        cost = self.model.rows_held(samples.length[order]) + 1
        parts = math.ceil(cost.sum() / MICRO_BATCH[self.device.kind])
        part = starts_of(cost) * parts // cost.sum()
        return np.split(order, 1 + np.flatnonzero(np.diff(part)))
