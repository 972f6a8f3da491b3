"""Adam. A parameter whose gradient is sparse has only the rows of its batch updated."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from mbbench.training.model import Stage

LARGE_TABLE = 2**16
"""Tables with more rows take sparse gradients, so that a step's cost does not grow with them."""
_MOMENTS = ("mean", "square", "steps")


class Optimizer:
    """On torch's functional form, since its optimizer classes take seconds to import."""

    def __init__(self, stage: Stage) -> None:
        self.parameters, self.rate = list(stage.parameters), stage.learning_rate
        self.state: dict[str, Tensor] = {}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for key, value in state.items():
            self.state[key] = value.to(self.parameters[int(key.partition(".")[0])].device)

    @torch.no_grad()
    def step(self) -> None:
        updates, sparse = [], []
        for index, parameter in enumerate(self.parameters):
            if (gradient := parameter.grad) is None:
                continue
            whole = [parameter, *self._moments(index, parameter)]
            if gradient.is_sparse:
                gradient = gradient.coalesce()
                rows = gradient.indices()[0]
                parts = [table.index_select(0, rows) for table in whole[:3]]
                sparse += [(table, rows, part) for table, part in zip(whole, parts, strict=False)]
                updates.append((gradient.values(), *parts, whole[3]))
            else:
                updates.append((gradient, *whole))
        if updates:
            self._adam(*map(list, zip(*updates, strict=True)))
        for table, rows, part in sparse:
            table.index_copy_(0, rows, part)

    def _moments(self, index: int, parameter: Tensor) -> Sequence[Tensor]:
        keys = [f"{index}.{name}" for name in _MOMENTS]
        if keys[0] not in self.state:
            steps = torch.zeros((), device=parameter.device)
            zeros = torch.zeros_like(parameter), torch.zeros_like(parameter), steps
            self.state.update(zip(keys, zeros, strict=True))
        return [self.state[key] for key in keys]

    def _adam(self, *lists: list[Tensor]) -> None:
        gradients, parameters, means, squares, steps = lists
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
