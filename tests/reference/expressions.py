"""Write expressions.txt: what PyTorch gives for each operation that is not a function of one element.

Each line is a name, a rank, that many sizes, and the elements in row-major order. The inputs come first and are exact
in float; the rest were computed in double.
"""

import math
from pathlib import Path

import torch
from torch.nn import functional


def inputs() -> dict[str, torch.Tensor]:
    """Draw the operands: small multiples of 1/8, with ties."""
    generator = torch.Generator().manual_seed(1)

    def draw(*shape: int) -> torch.Tensor:
        return torch.randint(-20, 21, shape, generator=generator).double() / 8

    return {
        "x": draw(2, 3, 4),
        "y": draw(3, 4),
        "w": draw(5, 4),
        "v": draw(4),
        "u": draw(4),
        "b": draw(5),
        "edge": torch.tensor([[0, 1, -2.5, math.nan], [math.inf, -math.inf, 2, 2], [0, 0, 3, -1]]).double(),
        "ids": torch.tensor([[2, -1], [0, -3]]),
        "picks": torch.tensor([[[3, 0], [1, 1], [2, 3]]]),
        "keep": torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 1]]).bool(),
    }


def elementwise(x: torch.Tensor, y: torch.Tensor, edge: torch.Tensor) -> dict[str, torch.Tensor]:
    """Arithmetic, comparisons, selection and casts."""
    row = edge[2]
    return {
        "arithmetic": (-x + y) * x - 3 / edge,
        "orderings": (edge < row) + 2 * (edge <= row) + 4 * (edge > row) + 8 * (edge >= row),
        "equalities": (edge == row) + 2 * (edge != row),
        "logic": edge.logical_and(row) + 2 * edge.logical_or(row) + 4 * edge.logical_not(),
        "where": torch.where(y > 0, edge, -1),
        "maximum": torch.maximum(edge, y),
        "minimum": torch.minimum(y, edge),
        "clamp": torch.clamp(edge, -1, 1.5),
        "to_int32": (y * 3).int(),
        "to_bool": edge.bool(),
        "to_float16": (y / 3).float().half(),
        "to_bfloat16": (y / 3).float().bfloat16(),
    }


def reductions(x: torch.Tensor, edge: torch.Tensor) -> dict[str, torch.Tensor]:
    """Each reducer, over a different choice of axes."""
    return {
        "sum": x.sum((0, 2)),
        "mean": x.mean(1, keepdim=True),
        "prod": x.prod(-1),
        "max": edge.amax(1),
        "min": edge.amin(0),
        "var": x.var(),
        "stddev": x.std(1),
        "biased_var": x.var((0, 1), correction=0),
        "norm": torch.linalg.vector_norm(x, dim=-1),
        "logsumexp": edge.logsumexp(0),
        "argmax": edge.argmax(0),
        "argmin": x.argmin(),
        "any": edge.any(0),
        "all": edge.all(1),
    }


def layers(given: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Rows, products and attention."""
    x, y, w, v, u, b = (given[name] for name in "xywvub")
    attention = functional.scaled_dot_product_attention
    keys = y.expand(2, 3, 4)
    return {
        "softmax": x.softmax(1),
        "log_softmax": x.log_softmax(-1),
        "layer_norm": functional.layer_norm(x, (4,), v, u),
        "rms_norm": functional.rms_norm(x, (4,), v, 0.5),
        "matmul": x @ w.T,
        "matrix_vector": x @ v,
        "vector_matrix": b @ w,
        "dot": v @ u,
        "linear": functional.linear(x, w, b),
        "attention": attention(x, keys, x),
        "attention_masked": attention(x, keys, x, given["keep"]),
        "attention_causal": attention(y[None], w[None], w[None], is_causal=True)[0],
    }


def indexing(given: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Gathers, joins and views."""
    x, y, w, ids, picks = (given[name] for name in ("x", "y", "w", "ids", "picks"))
    return {
        "take": x[:, ids],
        "take_along": torch.take_along_dim(x, picks, 2),
        "index_add": y.index_put((ids,), w[:4].reshape(2, 2, 4), accumulate=True),
        "concat": torch.cat([y, w]),
        "stack": torch.stack([y, x[1]], -1),
        "chunk": w.chunk(3)[2],
        "slice": x[:, :, -3:99:2],
        "select": x.select(1, -1),
        "transpose": x.transpose(0, 2),
        "permute": x.permute(1, 2, 0),
        "reshape": x.mT.reshape(6, -1),
        "squeeze": y.unsqueeze(1).unsqueeze(-1).squeeze(1),
        "broadcast_to": y.unsqueeze(1).broadcast_to(2, 3, 2, 4),
    }


def line(name: str, values: torch.Tensor) -> str:
    """Format a name, a shape and the elements."""
    numbers = [values.dim(), *values.shape, *values.flatten().tolist()]
    return " ".join([name, *(f"{float(number):.12g}" for number in numbers)]) + "\n"


def main() -> None:
    """Write the table beside this script."""
    given = inputs()
    x, y, edge = given["x"], given["y"], given["edge"]
    rows = given | elementwise(x, y, edge) | reductions(x, edge) | layers(given) | indexing(given)
    Path(__file__).with_suffix(".txt").write_text("".join(line(name, values) for name, values in rows.items()))


if __name__ == "__main__":
    main()
