"""The cases that are one expression, in PyTorch: maps, reductions, products and attention."""

import torch
from pytorch_work import Step, Work, either, values
from torch import Tensor
from torch.nn import functional


def matrix_work(is_compiled: bool, name: str, dtype: torch.dtype, rows: int, columns: int) -> Work:
    a, b, c = (values(seed, rows, columns).to(dtype) for seed in (1, 2, 3))
    weight, bias, column = values(4, columns), values(5, columns), values(6, rows, 1)
    turned, out = b.reshape(columns, rows).t(), torch.empty_like(a)
    forms: dict[str, tuple[Step, Step | None]] = {
        "sigmoid(a * b + c)": (lambda: (a * b + c).sigmoid(), lambda: torch.addcmul(c, a, b, out=out).sigmoid_()),
        "a * weight + bias": (lambda: a * weight + bias, lambda: torch.addcmul(bias, a, weight, out=out)),
        "tanh(a * column) + b": (
            lambda: (a * column).tanh() + b,
            lambda: torch.mul(a, column, out=out).tanh_().add_(b),
        ),
        "a + b.t()": (lambda: a + turned, lambda: torch.add(a, turned, out=out)),
        "sum(square(a - b))": (lambda: (a - b).square().sum(), lambda: functional.mse_loss(a, b, reduction="sum")),
        "silu(a) * b": (lambda: functional.silu(a) * b, lambda: functional.silu(a).mul_(b)),
        "sum(abs(a - b))": (lambda: (a - b).abs().sum(), lambda: torch.sub(a, b, out=out).abs_().sum()),
        "sum<0>(square(a))": (lambda: a.square().sum(0), lambda: torch.mul(a, a, out=out).sum(0)),
        "sum<1>(a * b)": (lambda: (a * b).sum(1), lambda: torch.mul(a, b, out=out).sum(1)),
        "log_softmax": (lambda: a.log_softmax(-1), None),
        "sum<0>(a)": (lambda: a.sum(0), None),
        "sum<1>(a)": (lambda: a.sum(1), None),
        "max<1>(a)": (lambda: a.amax(1), None),
        "softmax": (lambda: a.softmax(-1), None),
        "layer_norm": (lambda: functional.layer_norm(a, (columns,), weight, bias, 1e-5), None),
        "rms_norm": (lambda: functional.rms_norm(a, (columns,), weight, 1e-5), None),
        "sort(a)": (lambda: a.sort(stable=True).values, None),
        "topk(a, 50)": (lambda: a.topk(50).values, None),
    }
    return either(is_compiled, *forms[name.removesuffix(" written out")])


def product_work(is_compiled: bool, name: str, dtype: torch.dtype, *sizes: int) -> Work:
    *batches, rows, inputs, outputs = sizes
    x, out = values(1, *batches, rows, inputs).to(dtype), torch.empty(*batches, rows, outputs, dtype=dtype)
    if "matmul" in name:
        right = values(2, *batches, inputs, outputs, scale=0.1).to(dtype)
        return either(is_compiled, lambda: x @ right, lambda: torch.matmul(x, right, out=out))
    w, b = values(2, outputs, inputs, scale=0.1).to(dtype), values(3, outputs).to(dtype)
    turned = w.t()
    if name.startswith("gelu"):
        return either(is_compiled, lambda: functional.gelu(functional.linear(x, w, b)))
    return either(
        is_compiled, lambda: functional.linear(x, w, b).relu(), lambda: torch.addmm(b, x, turned, out=out).relu_()
    )


def attention_work(is_compiled: bool, *sizes: int) -> Work:
    q, k, v = (values(seed, *sizes) for seed in (1, 2, 3))
    return either(is_compiled, lambda: functional.scaled_dot_product_attention(q, k, v))


def attention_backward_work(*sizes: int) -> Work:
    q, k, v = (values(seed, *sizes).requires_grad_() for seed in (1, 2, 3))
    with torch.enable_grad():
        loss = (functional.scaled_dot_product_attention(q, k, v) * values(4, *sizes)).sum()

    def step() -> Tensor:
        return torch.autograd.grad(loss, (q, k, v), retain_graph=True)[1]

    return Work(step, step)
