"""Clicks, their labels and the split by time. A sample is a few offsets into the event log."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from mbbench.config import Config
from mbbench.conversion.metrics import auc
from mbbench.data.arrays import pair_key, run_starts, sum_in_windows
from mbbench.data.log import DAY, HOUR, SECOND, EventLog
from mbbench.errors import InputError

SPLITS = ("train", "validation", "test")


class Protocol(Config):
    """What every model in a table shares: the samples, their labels and the split."""

    length: int = Field(256, ge=1, le=65_536)
    """The most events in a history."""
    window: float = Field(24, gt=0, le=100_000)
    """Hours after a click in which a purchase counts."""
    cuts: tuple[datetime, datetime] | None = None
    """When validation and test start; by default at 80% and 90% of the samples."""

    @field_validator("cuts")
    @classmethod
    def _in_order(cls, cuts: tuple[datetime, ...] | None) -> tuple[datetime, ...] | None:
        if cuts is None:
            return None
        cuts = tuple(cut if cut.tzinfo else cut.replace(tzinfo=UTC) for cut in cuts)
        if cuts[0] >= cuts[1]:
            raise ValueError("the first cut must come before the second")
        return cuts


@dataclass(frozen=True)
class Samples:
    click: np.ndarray
    """The click's row in the log."""
    start: np.ndarray
    length: np.ndarray
    """The history is the log's rows [start, start + length)."""
    label: np.ndarray

    def __len__(self) -> int:
        return len(self.click)

    def __getitem__(self, which: np.ndarray | slice) -> "Samples":
        return Samples(self.click[which], self.start[which], self.length[which], self.label[which])


@dataclass(frozen=True)
class ConversionData:
    log: EventLog
    protocol: Protocol
    training_end: int
    """Nothing at or after this time may reach a training step."""
    splits: dict[str, Samples]

    @property
    def digest(self) -> str:
        return self.log.digest

    def counts(self) -> dict[str, dict[str, int]]:
        return {
            name: {"samples": len(samples), "positives": int(samples.label.sum())}
            for name, samples in self.splits.items()
        }

    def summary(self) -> dict[str, Any]:
        """The facts that a table's caption needs."""
        counts = self.counts()
        sizes = " / ".join(f"{split['samples']:,}" for split in counts.values())
        notes = [
            f"A click converts if its item is bought within {self.protocol.window:g} hours; "
            f"histories hold up to {self.protocol.length} events; split by time into {sizes} "
            f"clicks, with {counts['test']['positives']:,} conversions in the test set."
        ]
        summary: dict[str, Any] = {"counts": counts, "notes": notes, "warnings": []}
        if self.log.category.max() < 0:
            summary["warnings"].append(
                "The log has no categories, so no category edges or matches."
            )
        if self.log.probability is not None and self.protocol.window * HOUR == DAY:
            test = self.splits["test"]
            truth = auc(self.log.user[test.click], test.label, self.log.probability[test.click])
            summary["auc_ceiling"] = truth.value
            notes.append(
                f"The simulator's true probabilities reach a test AUC of {truth.value:.4f}."
            )
        return summary

    def refuse_if_unusable(self) -> None:
        if not any(map(len, self.splits.values())):
            raise InputError(
                f"no view lies {self.protocol.window:g} hours or more before the end of the log, "
                "so none can be labelled; give a longer log or a shorter window (--set window=1)"
            )
        for name, count in self.counts().items():
            if count["positives"] in (0, count["samples"]):
                raise InputError(
                    f"{count['positives']} of the {count['samples']} clicks in the {name} split "
                    "convert; each split needs clicks that do and clicks that do not"
                )


def make_samples(log: EventLog, protocol: Protocol) -> ConversionData:
    window = round(protocol.window * HOUR)
    click = np.flatnonzero((log.behavior == 0) & (log.time + window <= log.end))
    time = log.time[click]
    cuts = _cut_times(time, protocol)
    split = np.searchsorted(cuts, time, side="right")

    deadline = np.where(split == 0, np.minimum(time + window, cuts[0] - 1), time + window)
    pairs = pair_key(log.user, log.item)
    bought = log.behavior == len(log.behaviors) - 1
    purchases = sum_in_windows(
        pairs[bought], log.time[bought], bought[bought], of=pairs[click], start=time, stop=deadline
    )

    stop = run_starts(log.user, log.time)[click]  # events at the click's own time are not history
    start = np.maximum(run_starts(log.user)[click], stop - protocol.length)
    samples = Samples(click, start, stop - start, purchases > 0)
    splits = {name: samples[split == index] for index, name in enumerate(SPLITS)}
    return ConversionData(log, protocol, int(cuts[0]), splits)


def _cut_times(times: np.ndarray, protocol: Protocol) -> np.ndarray:
    if protocol.cuts:
        return np.array([round(cut.timestamp() * SECOND) for cut in protocol.cuts])
    if len(times) == 0:
        return np.zeros(2, np.int64)
    indexes = [len(times) * 8 // 10, len(times) * 9 // 10]
    return np.partition(times, indexes)[indexes]
