"""Write functions.txt: what PyTorch gives for each elementwise function and activation, and for its slope.

Each line is a name and numbers. The first holds the inputs, which are exact in float; the rest were computed in double.
"""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

MAGNITUDES = [0, 2**-20, 0.375, 1, 2.5, 7, 19.5, 21, 80, 1000, 2**60, math.inf]
INPUTS = [*MAGNITUDES, *(-x for x in MAGNITUDES[1:]), math.nan]

FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "abs": torch.abs,
    "square": torch.square,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "log": torch.log,
    "log1p": torch.log1p,
    "sin": torch.sin,
    "cos": torch.cos,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "floor": torch.floor,
    "isnan": torch.isnan,
    "isfinite": torch.isfinite,
    "pow(x,3)": lambda x: torch.pow(x, 3),
    "pow(x,-1.5)": lambda x: torch.pow(x, -1.5),
    "pow(2,x)": lambda x: torch.pow(2, x),
    "pow(x,x)": lambda x: torch.pow(x, x),
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "leaky_relu(x,0.3)": lambda x: functional.leaky_relu(x, 0.3),
    "elu": functional.elu,
    "elu(x,0.3)": lambda x: functional.elu(x, 0.3),
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
}


def line(name: str, values: torch.Tensor) -> str:
    """Format a name and its numbers."""
    return " ".join([name, *(f"{float(value):.17g}" for value in values.tolist())]) + "\n"


def main() -> None:
    """Write the table beside this script."""
    x = torch.tensor(INPUTS, dtype=torch.float64, requires_grad=True)
    lines = [line("x", x)]
    for name, function in FUNCTIONS.items():
        y = function(x)
        lines.append(line(name, y))
        if y.requires_grad and not name.startswith("pow"):
            lines.append(line(f"{name}'", torch.autograd.grad(y.sum(), x)[0]))
    Path(__file__).with_suffix(".txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
