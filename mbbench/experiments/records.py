"""What the store keeps as JSON. Changing these changes the stored format."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

FORMAT = 1

Status = Literal["ok", "oom", "failed"]


class Record(BaseModel):
    format: int = FORMAT
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Presentation(BaseModel):
    model: str
    label: str
    citation: str
    control: bool
    adapted: bool


class Rates(BaseModel):
    train_samples_per_s: float
    infer_samples_per_s: float


class RunRecord(Record, Presentation):
    key: str
    task: str
    data: str
    protocol: dict[str, Any]
    settings: dict[str, Any]
    seed: int
    precision: str
    metrics: dict[str, dict[str, float]]
    """By split, then by name."""
    curve: list[dict[str, Any]]
    still_improving: bool
    training_seconds: float
    total_seconds: float
    rates: Rates | None
    """On one fixed draw of the dataset's own samples; None for a model without gradient steps."""
    parameters: int
    peak_memory_mb: float
    peak_gpu_memory_mb: float | None
    hardware: str
    versions: dict[str, str]


class RowRecord(Presentation):
    variant: str | None
    variant_label: str | None
    x: float | None


class Outcome(BaseModel):
    """One row on one dataset."""

    status: Status
    runs: list[str] = Field(default_factory=list)
    """A key per seed; empty unless every seed finished."""
    error: str | None = None


class DatasetRecord(BaseModel):
    name: str
    origin: str
    digest: str
    simulated: bool
    summary: dict[str, Any]
    outcomes: list[Outcome]
    """One per row."""


class TableRecord(Record):
    """Which runs one command's table is made of."""

    suite: str
    title: str
    task: str
    kind: str
    profile: str
    precision: str
    seeds: int
    settings: dict[str, Any]
    """Those that were set on top of the profile."""
    memory_limit_mb: float
    metrics: list[str]
    reference: int
    improvement: bool = False
    speed_references: list[str]
    rows: list[RowRecord]
    datasets: list[DatasetRecord]


class Speed(BaseModel):
    status: Status
    error: str | None = None
    batch: int | None = None
    train_samples_per_s: float | None = None
    infer_samples_per_s: float | None = None
    latency_p50_ms: float | None = None
    latency_p99_ms: float | None = None
    latency_requests: int | None = None
    peak_memory_mb: float | None = None
    peak_gpu_memory_mb: float | None = None
    parameters: int | None = None


class SpeedRow(Speed, Presentation):
    length: int | None
    precision: str
    dataset: str
    positions: str | None
    """Which positions the row's own figures encode."""
    every_position: Speed | None = None


class SpeedRecord(Record):
    profile: str
    settings: dict[str, Any]
    hardware: str
    rows: list[SpeedRow]
