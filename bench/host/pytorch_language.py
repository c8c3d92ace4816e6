"""SmolLM2 in PyTorch, written for speed: one product for queries, keys and values, and a cache that never moves."""

import torch
from inputs import SmolLm2
from pytorch_work import Work
from torch import Tensor
from torch.nn import functional


def language_work(dtype: torch.dtype, is_token: bool, length: int) -> Work:
    sizes = SmolLm2
    embedding = torch.from_numpy(sizes.embedding()).to(dtype, copy=True)
    layers = []
    for number in range(sizes.LAYERS):
        q, k, v, output, gate, up, down = (torch.from_numpy(w).to(dtype, copy=True) for w in sizes.layer(number))
        cache = torch.zeros(2, 1, sizes.KEY_HEADS, length + 1, sizes.HEAD_WIDTH, dtype=dtype)
        layers.append((torch.cat([q, k, v]), output, torch.cat([gate, up]), down, cache))
    angles = torch.from_numpy(sizes.angles(length + 1))
    cosines = torch.cat([angles.cos(), angles.cos()], -1).to(dtype)
    sines = torch.cat([-angles.sin(), angles.sin()], -1).to(dtype)
    gain = torch.ones(sizes.WIDTH, dtype=dtype)
    turned_heads = sizes.HEADS + sizes.KEY_HEADS

    def norm(x: Tensor) -> Tensor:
        return functional.rms_norm(x, (sizes.WIDTH,), gain, sizes.EPSILON)

    def run(first: int, end: int) -> Tensor:
        x, cosine, sine = embedding[torch.arange(first, end)], cosines[first:end], sines[first:end]
        for qkv, output, gate_and_up, down, cache in layers:
            heads = functional.linear(norm(x), qkv).view(1, end - first, -1, sizes.HEAD_WIDTH).transpose(1, 2)
            turned = heads[:, :turned_heads]
            turned = torch.addcmul(turned * cosine, turned.roll(sizes.HEAD_WIDTH // 2, -1), sine)
            cache[0, :, :, first:end], cache[1, :, :, first:end] = turned[:, sizes.HEADS :], heads[:, turned_heads:]
            keys, values = cache[:, :, :, :end]
            mixed = functional.scaled_dot_product_attention(
                turned[:, : sizes.HEADS], keys, values, is_causal=first == 0, enable_gqa=True
            )
            x = x + functional.linear(mixed.transpose(1, 2).reshape(end - first, -1), output)
            gates, ups = functional.linear(norm(x), gate_and_up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gates).mul_(ups), down)
        return functional.linear(norm(x[-1:]), embedding)

    def step() -> Tensor:
        return run(length, length + 1) if is_token else run(0, length)

    run(0, length)
    return Work(step, step)
