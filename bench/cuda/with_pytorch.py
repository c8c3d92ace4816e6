"""Times the cases in eager PyTorch, and those with products under torch.compile too.

Usage: with_pytorch.py cuda|cpu. It reads a JSON list of [name, sizes], and prints PyTorch's version and a run for each,
as sinter-gpu-cases does. On the CPU it only computes the results.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Work = Callable[[], Tensor | None]

CAPTURED = ", captured"
# No case is compiled after this many seconds.
COMPILING_SECONDS = 90


def values(seed: int, *sizes: int) -> Tensor:
    n = torch.arange(math.prod(sizes)) % 65521 + 7919 * seed
    return ((n * n * n % 65521).float() / 32760 - 1).reshape(sizes)


def matrix_work(name: str, rows: int, columns: int) -> Work:
    a, b, c = (values(seed, rows, columns) for seed in (1, 2, 3))
    weight, bias, column = values(4, columns), values(5, columns), values(6, rows, 1)
    positive, turned = a.square(), b.reshape(columns, rows).t()
    works: dict[str, Work] = {
        "sigmoid(a * b + c)": lambda: torch.addcmul(c, a, b).sigmoid_(),
        "a * column + row": lambda: torch.addcmul(bias, a, column),
        "a + b.t()": lambda: a + turned,
        "sum(a)": lambda: positive.sum(),
        "sum(square(a - b))": lambda: functional.mse_loss(a, b, reduction="sum"),
        "sum<0>(a)": lambda: positive.sum(0),
        "sum<1>(a)": lambda: positive.sum(1),
        "cosine similarity": lambda: functional.cosine_similarity(a, b),
        "softmax": lambda: a.softmax(-1),
        "layer_norm": lambda: functional.layer_norm(a, (columns,), weight, bias, 1e-5),
        "rms_norm": lambda: functional.rms_norm(a, (columns,), weight, 1e-5),
        "layer_norm(a + b)": lambda: functional.layer_norm(a + b, (columns,), weight, bias, 1e-5),
        "gradient norm": lambda: torch.linalg.vector_norm(a),
    }
    return works[name.removesuffix(" written out")]


def sixteen_bit_work(name: str, rows: int, columns: int) -> Work:
    element = torch.bfloat16 if "bfloat16" in name else torch.float16
    first = 1 if name.endswith("unaligned") else 0
    a, b, c = (values(seed, rows, columns).to(element)[:, first:] for seed in (1, 2, 3))
    if name.startswith("softmax"):
        return lambda: a.softmax(-1)
    return lambda: torch.addcmul(c, a, b)


def quantized_work(x: Tensor, w: Tensor) -> Work:
    """PyTorch has no product of float and groups of 8 bits, so it dequantises first."""
    groups = w.unflatten(1, (-1, math.gcd(w.shape[1], 32)))
    scales = groups.abs().amax(2, keepdim=True) / 127
    stored = (groups / scales).round().to(torch.int8)
    return lambda: functional.linear(x, (stored * scales).flatten(1))


def linear_work(name: str, rows: int, inputs: int, outputs: int) -> Work:
    name, _, element = name.partition(" in ")
    x, w, b = values(1, rows, inputs), values(2, outputs, inputs) / 8, values(3, outputs)
    if element:
        x, w, b = (operand.to(getattr(torch, element)) for operand in (x, w, b))
    h, g, narrow = values(4, rows, outputs), values(4, inputs), w.bfloat16()
    gate = values(4, outputs, inputs) / 8
    v, u = (values(seed, outputs, outputs if name == "three layers" else 1) / 8 for seed in (4, 5))
    linear = functional.linear
    works: dict[str, Work] = {
        "linear(x, w)": lambda: linear(x, w),
        "relu(linear(x, w, b))": lambda: linear(x, w, b).relu_(),
        "gelu(linear(x, w, b))": lambda: functional.gelu(linear(x, w, b)),
        "where(h > 0, linear(x, w), 0)": lambda: torch.where(h > 0, linear(x, w), 0),
        "silu(linear(x, w)) * linear(x, v)": lambda: functional.silu(linear(x, w)) * linear(x, gate),
        "linear(x, cast<float>(w))": lambda: linear(x, narrow.float()),
        "linear(x, quantize(w))": quantized_work(x, w),
        "linear(rms_norm(x, g), w)": lambda: linear(functional.rms_norm(x, (inputs,), g, 1e-5), w),
        "log_softmax(linear(x, w, b))": lambda: linear(x, w, b).log_softmax(-1),
        "mean(square(linear(x, w) - y))": lambda: functional.mse_loss(linear(x, w), h),
        "three layers": lambda: linear(linear(linear(x, w, b).relu_(), v, b).tanh_(), u, b),
    }
    return works[name]


def batched_work(batches: int, rows: int, inputs: int, outputs: int) -> Work:
    x, w = values(1, batches, rows, inputs), values(2, batches, outputs, inputs)
    return lambda: x @ w.mT


def masked_attention_work(name: str, batch: int, heads: int, length: int, width: int) -> Work:
    permuted = values(1, batch, length, heads, width).permute(0, 2, 1, 3)
    x = permuted if "permuted" in name else permuted.contiguous()
    mask = values(2, batch, 1, 1, length) > -0.6
    return lambda: functional.scaled_dot_product_attention(x, x, x, mask)


def attention_work(name: str, batch: int, heads: int, length: int, width: int) -> Work:
    """On a GPU: the memory-efficient kernel in float, and the flash kernel in 16 bits."""
    is_half, has_gradients = "float16" in name, name.endswith("gradients")
    dtype = torch.bfloat16 if "bfloat16" in name else torch.float16 if is_half else torch.float32
    q, k, v = (values(seed, batch, heads, length, width).to(dtype).requires_grad_(has_gradients) for seed in (1, 2, 3))
    backend = SDPBackend.FLASH_ATTENTION if is_half or not q.is_cuda else SDPBackend.EFFICIENT_ATTENTION

    def work() -> Tensor | None:
        # Before Ampere there is no flash kernel.
        with torch.set_grad_enabled(has_gradients), sdpa_kernel([backend, SDPBackend.MATH]):
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=name.startswith("causal"))
            if has_gradients:
                torch.autograd.grad(y.sum(), (q, k, v))
        return None if is_half or has_gradients else y

    return work


def decoding_work(batch: int, heads: int, length: int, width: int) -> Work:
    """A group's heads stand as the queries of one, which the fused kernels take."""
    q = values(1, batch, heads // 4, 4, width)
    k, v = (values(seed, batch, heads // 4, length, width) for seed in (2, 3))
    return lambda: functional.scaled_dot_product_attention(q, k, v)


def convolution_work(name: str, sizes: list[int]) -> Work:
    batch, inputs, outputs, side, kernel, stride, groups = sizes
    x, options = values(1, batch, inputs, side, side), {"stride": stride, "padding": kernel // 2, "groups": groups}
    if name.startswith("conv_transpose2d"):
        spread = values(2, inputs, outputs // groups, kernel, kernel)
        return lambda: functional.conv_transpose2d(x, spread, **options)
    w = values(2, outputs, inputs // groups, kernel, kernel)
    if name.startswith("conv2d"):
        return lambda: functional.conv2d(x, w, **options)
    b, r = values(3, outputs), values(4, *functional.conv2d(x, w, **options).shape)
    return lambda: functional.conv2d(x, w, b, **options).add_(r).relu_()


def two_layer_work(batch: int, inputs: int, hidden: int, outputs: int) -> Work:
    x, y = values(1, batch, inputs), values(2, batch, outputs)
    w1, w2 = 0.1 * values(3, inputs, hidden), 0.1 * values(4, hidden, outputs)

    def step() -> None:
        h = (x @ w1).relu_()
        d = torch.addmm(y, h, w2, beta=-1)
        d.square().sum()
        dh = torch.where(h > 0, 2 * (d @ w2.t()), 0)
        w2.addmm_(h.t(), d, alpha=-2e-6)
        w1.addmm_(x.t(), dh, alpha=-1e-6)

    return step


def training_work(name: str, batch: int, inputs: int, hidden: int, outputs: int) -> Work:
    x, y = values(1, batch, inputs), values(2, batch, outputs)
    first, last = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    if name.startswith("encoder"):
        model = nn.Sequential(first, nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(0.5), last, nn.Sigmoid())
    else:
        model = nn.Sequential(first, nn.ReLU(), last)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=x.is_cuda)

    def step() -> None:
        loss = functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def minilm_work(depth: int, sentences: int, tokens: int) -> Work:
    layers = [nn.TransformerEncoderLayer(384, 12, 1536, 0, "gelu", batch_first=True).eval() for _ in range(depth)]
    embedded, hidden = values(1, sentences, tokens, 384), values(2, sentences, tokens) <= -0.6

    def encode() -> None:
        with torch.inference_mode():
            x = embedded
            for layer in layers:
                x = layer(x, src_key_padding_mask=hidden)

    return encode


def is_layer(name: str) -> bool:
    return "linear" in name or name == "three layers"


def work_of(name: str, sizes: list[int]) -> Work:
    if name.startswith("MiniLM"):
        return minilm_work(*sizes)
    if name.startswith("two-layer step"):
        return two_layer_work(*sizes)
    if name.startswith(("encoder step", "tiny MLP step")):
        return training_work(name, *sizes)
    if name.startswith("masked attention"):
        return masked_attention_work(name, *sizes)
    if name == "attention of one query":
        return decoding_work(*sizes)
    if "attention" in name:
        return attention_work(name, *sizes)
    if "conv2d" in name or "conv_transpose2d" in name:
        return convolution_work(name, sizes)
    if name == "batched matmul":
        return batched_work(*sizes)
    if is_layer(name):
        return linear_work(name, *sizes)
    return sixteen_bit_work(name, *sizes) if "float16" in name else matrix_work(name, *sizes)


def fingerprint(result: Tensor | None) -> float | None:
    if result is None:
        return None
    weights = 1 + torch.arange(result.numel(), device=result.device) % 7
    return float((result.flatten().abs().double() * weights).sum())


def seconds_each(work: Work, calls: int) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(calls):
        work()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3 / calls


def median_seconds(work: Work) -> float:
    calls = min(max(int(0.02 / max(seconds_each(work, 2), 1e-6)), 1), 2000)
    return statistics.median(seconds_each(work, calls) for _ in range(7))


def run(work: Work, is_timed: bool) -> dict[str, Any]:
    return {"fingerprint": fingerprint(work()), "seconds": median_seconds(work) if is_timed else 0}


def make_work(device: str, name: str, sizes: list[int]) -> Work:
    with torch.device(device):  # Only while making tensors: it slows every call.
        return work_of(name.removesuffix(CAPTURED), sizes)


def run_compiled(device: str, cases: list[tuple[str, list[int]]]) -> tuple[list[dict[str, Any] | None], str]:
    """A run for each case that was compiled, and why any others with products were not."""
    runs: list[dict[str, Any] | None] = [None] * len(cases)
    wanted = [i for i, (name, _) in enumerate(cases) if is_layer(name) or "step" in name or "matmul" in name]
    wanted = [i for i in wanted if not cases[i][0].endswith(CAPTURED)]
    is_timed, end = device == "cuda", time.monotonic() + COMPILING_SECONDS
    # Where nothing is timed, tracing the first cases is enough.
    for i in wanted if is_timed else wanted[:2]:
        if time.monotonic() > end:
            return runs, f"it is given {COMPILING_SECONDS} s."
        torch.compiler.reset()
        try:
            work = torch.compile(make_work(device, *cases[i]), backend="inductor" if is_timed else "eager")
            runs[i] = run(work, is_timed)
        except Exception as error:  # Such as a missing Triton or C compiler.
            return runs, f"{type(error).__name__}: {str(error).strip().splitlines()[:1]}"
    return runs, ""


def main() -> None:
    device, cases = sys.argv[1], json.load(sys.stdin)
    torch.backends.cudnn.allow_tf32 = False  # Unlike products, convolutions use it by default.
    torch.backends.cudnn.benchmark = True
    runs = [run(make_work(device, name, sizes), device == "cuda") for name, sizes in cases]
    compiled, reason = run_compiled(device, cases)
    print(json.dumps({"version": torch.__version__, "runs": runs, "compiled": compiled, "not_compiled": reason}))


if __name__ == "__main__":
    main()
