"""What PyTorch's cases share: their inputs, and the choice between eager and compiled code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from inputs import seeded
from torch import Tensor

Step = Callable[[], Tensor]


@dataclass
class Work:
    step: Step
    result: Step
    needs_gradients: bool = False


def values(seed: int, *sizes: int, scale: float = 1) -> Tensor:
    return torch.from_numpy(seeded(seed, *sizes, scale=scale)).clone()  # NumPy does not align to a cache line.


def compiled(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, options=options)


def either(is_compiled: bool, formula: Step, by_hand: Step | None = None) -> Work:
    """The compiler gets the plain formula. Eager code is written to make few passes, into a tensor that exists."""
    step = compiled(formula) if is_compiled else by_hand or formula
    return Work(step, step)
