"""The training steps of dense and recurrent networks, and MiniLM, in PyTorch."""

import functools
import math

import torch
from pytorch_work import Step, Work, compiled, either, values
from torch import Tensor, nn
from torch.nn import functional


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


def acting_work(is_compiled: bool, batch: int, inputs: int, hidden: int, outputs: int) -> Work:
    x, shapes = values(1, batch, inputs), {2: (hidden, inputs), 4: (hidden, hidden), 6: (outputs, hidden)}
    first, second, last = ((values(seed, *s, scale=0.3), values(seed + 1, s[0])) for seed, s in shapes.items())
    linear = functional.linear
    return either(is_compiled, lambda: linear(linear(linear(x, *first).tanh_(), *second).tanh_(), *last))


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


def recurrent_work(name: str, batch: int, length: int, width: int) -> Work:
    module = (nn.LSTM if name.startswith("LSTM") else nn.GRU)(width, width, batch_first=True)
    for seed, weight in enumerate(module.parameters(), 2):
        weight.data = values(seed, *weight.shape, scale=0.1)
    x = values(1, batch, length, width)

    def step() -> Tensor:
        module.zero_grad()
        module(x)[0].square().mean().backward()
        gradient = module.get_parameter("weight_hh_l0").grad
        assert gradient is not None
        return gradient

    return Work(step, step, needs_gradients=True)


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
