"""Write functions.txt: what PyTorch gives for each elementwise function and activation, and for its slope.

Each line is a name and numbers. The lines x, a and b hold the inputs, which are exact in float; the rest were computed
in double.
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
    "tan": torch.tan,
    "asin": torch.asin,
    "acos": torch.acos,
    "atan": torch.atan,
    "sinh": torch.sinh,
    "cosh": torch.cosh,
    "asinh": torch.asinh,
    "acosh": torch.acosh,
    "atanh": torch.atanh,
    "log2": torch.log2,
    "log10": torch.log10,
    "sign": torch.sign,
    "ceil": torch.ceil,
    "round": torch.round,
    "trunc": torch.trunc,
    "isinf": torch.isinf,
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

# Functions of two operands get every pair of these. The float nearest to 0.1 goes into 1 only 9 times.
PAIRED_MAGNITUDES = [0, 2**-100, 0.100000001490116119384765625, 1, 3, 7.5, 2**100, math.inf]
PAIRED_INPUTS = [*PAIRED_MAGNITUDES, *(-float(x) for x in PAIRED_MAGNITUDES), math.nan]
FUNCTIONS_OF_TWO = ["atan2", "hypot", "logaddexp", "copysign", "floor_divide", "remainder"]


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
    paired = torch.tensor(PAIRED_INPUTS, dtype=torch.float64)
    a, b = (column.clone().requires_grad_() for column in torch.cartesian_prod(paired, paired).unbind(1))
    lines += [line("a", a), line("b", b)]
    for name in FUNCTIONS_OF_TWO:
        y = getattr(torch, name)(a, b)
        lines.append(line(name, y))
        if name != "floor_divide":
            along_a, along_b = torch.autograd.grad(y.sum(), (a, b))
            lines += [line(f"{name}'a", along_a), line(f"{name}'b", along_b)]
    Path(__file__).with_suffix(".txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
