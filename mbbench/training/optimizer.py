"""Adam. A parameter whose gradient is sparse has only the rows of its batch updated."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mbbench.training.model import Stage

LARGE_TABLE = 2**16
"""Tables with more rows take sparse gradients, so that a step's cost does not grow with them."""


class Optimizer:
    def __init__(self, stage: Stage) -> None:
        self.parameters = list(stage.parameters)
        self.by_sparseness: dict[bool, torch.optim.Optimizer] = {
            False: torch.optim.Adam([{"params": []}], stage.learning_rate, fused=True),
            True: torch.optim.SparseAdam([{"params": []}], stage.learning_rate),
        }

    def step(self) -> None:
        for sparse, optimizer in self.by_sparseness.items():
            own = [p for p in self.parameters if p.grad is not None and p.grad.is_sparse == sparse]
            if own:
                optimizer.param_groups[0]["params"] = own
                optimizer.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{int(sparse)}.{index}.{name}": torch.as_tensor(value)
            for sparse, optimizer in self.by_sparseness.items()
            for index, parameter in enumerate(self.parameters)
            for name, value in optimizer.state.get(parameter, {}).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for key, value in state.items():
            sparse, index, name = key.split(".")
            parameter, counts = self.parameters[int(index)], sparse == "1" and name == "step"
            self.by_sparseness[sparse == "1"].state[parameter][name] = (
                int(value) if counts else value.to(parameter.device)
            )
