"""torch's Adam, by its functional form. The class `torch.optim.Adam` imports the compiler, which takes seconds."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """It makes the class's updates, and keeps its state under the same names."""

    def __init__(self, parameters: Sequence[Tensor], learning_rate: float, weight_decay: float) -> None:
        self._parameters = parameters
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._state = {
            index: {"step": torch.tensor(0.0), "exp_avg": torch.zeros_like(each), "exp_avg_sq": torch.zeros_like(each)}
            for index, each in enumerate(parameters)
        }

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        gradients = {index: each.grad for index, each in enumerate(self._parameters) if each.grad is not None}
        states = [self._state[index] for index in gradients]
        adam(
            params=[self._parameters[index] for index in gradients],
            grads=list(gradients.values()),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for index, state in stored["state"].items():
            for name, value in state.items():
                self._state[index][name].copy_(value)
