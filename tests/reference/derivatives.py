"""Write derivatives.txt: PyTorch's derivatives of a small network, and the gradients of losses on them, in double.

Each line is a name and its numbers. The inputs are among them.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.func import grad, jvp
from torch.nn import functional


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    given = {"x": torch.randn(4, 2), "w1": torch.randn(5, 2), "b1": torch.randn(5), "w2": torch.randn(1, 5)}
    x, w1, b1, w2 = (value.requires_grad_() for value in given.values())
    rows = dict(given)

    def network(p: Tensor) -> Tensor:
        return functional.linear(torch.tanh(functional.linear(p, w1, b1)), w2)

    def derivative(f: Callable[[Tensor], Tensor], axis: int) -> Callable[[Tensor], Tensor]:
        return lambda p: jvp(f, (p,), (torch.eye(2)[axis].expand(4, 2),))[1]

    def energy(p: Tensor) -> Tensor:
        return network(p).square().sum()

    results = {
        "residual": derivative(network, 1)(x) - derivative(derivative(network, 0), 0)(x),
        "forces": grad(energy)(x),
        "curvature": derivative(grad(energy), 0)(x),
    }
    for name, value in results.items():
        rows[name] = value
        gradients = torch.autograd.grad(value.square().mean(), list(given.values()))
        rows |= {f"{name}.{of}": gradient for of, gradient in zip(given, gradients, strict=True)}
    lines = (" ".join([name, *map(repr, value.flatten().tolist())]) for name, value in rows.items())
    Path(__file__).with_suffix(".txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
