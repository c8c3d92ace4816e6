"""Write recurrent.safetensors: PyTorch's results for an LSTM and a GRU of two layers and two directions, in double.

For each MODULE:

    MODULE.start.NAME        its state_dict
    MODULE.data.NAME         x, h and c; the lengths are LENGTHS
    MODULE.result.NAME       outputs, h and c
    MODULE.gradient.NAME     of the sum of the sines of those results, for the parameters and the data
    MODULE.curvature.value   the second derivative of the outputs along a direction of ones in x
    MODULE.curvature.NAME    the gradient of the sum of its squares
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

LENGTHS = [2, 4, 1]
WIDTH = 2
HIDDEN = 3


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor.detach().clone().contiguous() for name, tensor in tensors.items()}


def run(module, data):
    packed = pack_padded_sequence(data["x"], torch.tensor(LENGTHS), batch_first=True, enforce_sorted=False)
    outputs, state = module(packed, (data["h"], data["c"]) if "c" in data else data["h"])
    results = {"outputs": pad_packed_sequence(outputs, batch_first=True)[0]}
    return results | (dict(zip("hc", state, strict=True)) if "c" in data else {"h": state})


def gradients(loss, tensors):
    return dict(zip(tensors, torch.autograd.grad(loss, list(tensors.values())), strict=True))


def slope(function):
    return lambda x: torch.autograd.functional.jvp(function, x, torch.ones_like(x), create_graph=True)[1]


def record(kind, states):
    module = kind(WIDTH, HIDDEN, num_layers=2, bidirectional=True, batch_first=True)
    parameters = dict(module.named_parameters())
    data = {"x": torch.randn(len(LENGTHS), max(LENGTHS), WIDTH, requires_grad=True)}
    data |= {name: torch.randn(4, len(LENGTHS), HIDDEN, requires_grad=True) for name in states}
    results = run(module, data)
    loss = sum(result.sin().sum() for result in results.values())
    curvature = slope(slope(lambda x: run(module, data | {"x": x})["outputs"]))(data["x"])
    return (
        under("start", module.state_dict())
        | under("data", data)
        | under("result", results)
        | under("gradient", gradients(loss, parameters | data))
        | under("curvature", {"value": curvature} | gradients(curvature.square().sum(), parameters))
    )


def main():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    results = under("lstm", record(nn.LSTM, "hc")) | under("gru", record(nn.GRU, "h"))
    save_file(results, Path(__file__).with_suffix(".safetensors"), {"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
