"""Runs the cases in PyTorch, eager and compiled, for with_pytorch.cpp.

Each line of input is a request, with | between its words. Each answer is its size in 8 bytes, and then its bytes.
"""

import ctypes
import functools
import math
import os
import re
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn import functional

Step = Callable[[], Tensor]


@dataclass
class Work:
    step: Step
    result: Step
    needs_gradients: bool = False


def values(seed: int, *sizes: int, scale: float = 1) -> Tensor:
    n = torch.arange(math.prod(sizes)) % 65521 + 7919 * seed
    return (((n * n * n % 65521).float() / 32760 - 1) * scale).reshape(sizes)


def compiled(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, options=options)


def either(is_compiled: bool, formula: Step, by_hand: Step | None = None) -> Work:
    """The compiler gets the plain formula. Eager code is written to make few passes, into a tensor that exists."""
    step = compiled(formula) if is_compiled else by_hand or formula
    return Work(step, step)


def matrix_work(is_compiled: bool, name: str, rows: int, columns: int) -> Work:
    a, b, c = (values(seed, rows, columns) for seed in (1, 2, 3))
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


def product_work(is_compiled: bool, name: str, *sizes: int) -> Work:
    *batches, rows, inputs, outputs = sizes
    x, out = values(1, *batches, rows, inputs), torch.empty(*batches, rows, outputs)
    if "matmul" in name:
        right = values(2, *batches, inputs, outputs, scale=0.1)
        return either(is_compiled, lambda: x @ right, lambda: torch.matmul(x, right, out=out))
    w, b = values(2, outputs, inputs, scale=0.1), values(3, outputs)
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


def two_layer_work(is_compiled: bool, batch: int, inputs: int, hidden: int, outputs: int) -> Work:
    x, y = values(1, batch, inputs), values(2, batch, outputs)
    w1, w2 = values(3, inputs, hidden, scale=0.1), values(4, hidden, outputs, scale=0.1)

    def formula() -> Tensor:
        h = (x @ w1).relu_()
        d = torch.addmm(y, h, w2, beta=-1)
        loss = d.square().sum()
        dh = torch.where(h > 0, 2 * (d @ w2.t()), 0)
        w2.addmm_(h.t(), d, alpha=-2e-6)
        w1.addmm_(x.t(), dh, alpha=-1e-6)
        return loss

    step = either(is_compiled, formula).step
    return Work(step, lambda: [step() for _ in range(20)][-1])


def fill(seed: int, weight: Tensor, bias: Tensor) -> None:
    bound = 1 / math.sqrt(weight.shape[1])
    weight.data = values(seed, *weight.shape, scale=bound)
    bias.data = values(seed + 1, *bias.shape, scale=bound)


def training_work(is_compiled: bool, name: str, batch: int, inputs: int, hidden: int, outputs: int) -> Work:
    x, y = values(1, batch, inputs), values(2, batch, outputs)

    def make_step(dropout: float) -> Step:
        first, last = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        fill(3, first.weight, first.bias)
        fill(5, last.weight, last.bias)
        if name.startswith("encoder"):
            model = nn.Sequential(first, nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(dropout), last, nn.Sigmoid())
        else:
            model = nn.Sequential(first, nn.ReLU(), last)
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)  # Faster than compiling it.
        forward = either(is_compiled, lambda: functional.mse_loss(model(x), y)).step

        def step() -> Tensor:
            loss = forward()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss

        return step

    checked = make_step(0)
    return Work(make_step(0.5), lambda: torch.stack([checked() for _ in range(4)]), needs_gradients=True)


class MiniLmLayer(nn.Module):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(384, 1536), nn.Linear(1536, 384)
        self.project, self.mix = nn.Linear(384, 1152), nn.Linear(384, 384)
        self.norm1, self.norm2 = nn.LayerNorm(384), nn.LayerNorm(384)
        for number, layer in enumerate((self.up, self.down, self.project, self.mix)):
            fill(seed + 2 * number, layer.weight, layer.bias)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(-1, (3, 12, 32)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.norm1(self.mix(heads.transpose(1, 2).flatten(2)) + x)
        return self.norm2(self.down(functional.gelu(self.up(x))) + x)


def minilm_work(is_compiled: bool, sentences: int, tokens: int) -> Work:
    layers = nn.ModuleList(MiniLmLayer(3 + 8 * layer) for layer in range(6)).eval()
    embedded, mask = values(1, sentences, tokens, 384), values(2, sentences, 1, 1, tokens) > -0.6

    def encode(x: Tensor, keep: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x, keep)
        return x

    # Inference may freeze its weights, which packs them once. The inputs are arguments, so that they stay variables.
    step = functools.partial(compiled(encode, freezing=True) if is_compiled else encode, embedded, mask)
    return Work(step, step)


def work_of(is_compiled: bool, name: str, sizes: list[int]) -> Work:
    if name == "MiniLM":
        return minilm_work(is_compiled, *sizes)
    if name == "two-layer step":
        return two_layer_work(is_compiled, *sizes)
    if name.endswith(" step"):
        return training_work(is_compiled, name, *sizes)
    if name == "attention backward":
        return attention_backward_work(*sizes)
    if name == "attention":
        return attention_work(is_compiled, *sizes)
    return (matrix_work if len(sizes) == 2 else product_work)(is_compiled, name, *sizes)


def describe() -> str:
    vectors = pick_vec_isa()
    if not vectors:
        sys.exit("torch.compile would not vectorise here. Check that it has a C++ compiler, and finds libsleef.")
    blas = re.search(r"BLAS_INFO=(\w+)", torch.__config__.show())
    return (
        f"PyTorch {torch.__version__} on {blas[1] if blas else 'its own BLAS'}, eager with "
        f"{torch.backends.cpu.get_cpu_capability()} and compiled for {str(vectors).split()[0]}"
    )


def set_threads(count: int) -> None:
    torch.set_num_threads(count)
    # A preloaded OpenBLAS has threads of its own, which PyTorch does not govern.
    if set_blas_threads := getattr(ctypes.CDLL(None), "openblas_set_num_threads", None):
        set_blas_threads(count)


class Server:
    def __init__(self) -> None:
        self.case = ""
        self.works: dict[tuple[str, str], Work] = {}

    def answer(self, verb: str, mode: str = "", threads: str = "1", *words: str) -> bytes:
        if verb == "describe":
            return describe().encode()
        set_threads(int(threads))
        if verb == "prepare":
            if self.case != str(words):
                self.case, self.works = str(words), {}
                torch.compiler.reset()
            sizes = [int(size) for size in words[1].split(" x ")]
            self.works[mode, threads] = work_of(mode == "compiled", words[0], sizes)
            return b""
        work = self.works[mode, threads]
        with torch.set_grad_enabled(work.needs_gradients):
            if verb == "result":
                return bytes(work.result().detach().contiguous().numpy().tobytes())
            step, start = work.step, time.perf_counter()
            for _ in range(int(words[0])):
                step()
            return struct.pack("d", time.perf_counter() - start)


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not reach the answers.
    server = Server()
    for line in sys.stdin:
        answer = server.answer(*line.rstrip("\n").split("|"))
        answers.write(struct.pack("Q", len(answer)) + answer)
        answers.flush()


if __name__ == "__main__":
    main()
