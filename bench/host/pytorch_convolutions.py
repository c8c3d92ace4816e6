"""Single convolutions and ResNet-18, in eager PyTorch. Inputs and weights are in the memory format beforehand."""

import numpy
import torch
from inputs import RESNET_BLOCKS, ConvolutionLayer, ResNetWeights
from pytorch_work import Work, values
from torch import Tensor, nn
from torch.nn import functional


def laid_out(array: numpy.ndarray, memory_format: torch.memory_format) -> Tensor:
    return torch.from_numpy(array).clone(memory_format=memory_format)


def layer_work(memory_format: torch.memory_format, name: str, *sizes: int) -> Work:
    layer = ConvolutionLayer(name, *sizes)
    x, w, b = laid_out(layer.x, memory_format), laid_out(layer.weight, memory_format), torch.tensor(layer.bias)
    convolve = functional.conv_transpose2d if layer.is_transposed else functional.conv2d

    def step() -> Tensor:
        return convolve(x, w, b, stride=layer.stride, padding=layer.padding, groups=layer.groups).relu_()

    return Work(step, step)


def normed_convolution(weights: ResNetWeights, inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False, device="meta")
    convolution.weight = nn.Parameter(torch.tensor(weights.next_convolution(inputs, outputs, kernel)))
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, weights: ResNetWeights, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = normed_convolution(weights, inputs, outputs, 3, stride)
        self.second = normed_convolution(weights, outputs, outputs, 3, 1)
        self.shortcut = normed_convolution(weights, inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def seeded_resnet(memory_format: torch.memory_format) -> nn.Module:
    weights = ResNetWeights()
    stem = [normed_convolution(weights, 3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    blocks = [ResidualBlock(weights, *block) for block in RESNET_BLOCKS]
    fc = nn.Linear(512, 1000)
    fc.weight.data, fc.bias.data = torch.tensor(weights.fc_weight), torch.tensor(weights.fc_bias)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), fc).to(memory_format=memory_format)


def resnet_work(memory_format: torch.memory_format, is_training: bool, batch: int, side: int) -> Work:
    model = seeded_resnet(memory_format).train(is_training)
    pictures = values(1, batch, 3, side, side).contiguous(memory_format=memory_format)
    if not is_training:
        return Work(lambda: model(pictures), lambda: model(pictures))
    labels = torch.arange(batch)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)

    def step() -> Tensor:
        loss = functional.cross_entropy(model(pictures), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return Work(step, lambda: torch.stack([step(), step()]), needs_gradients=True)
