"""The inputs and weights that the Python peers share with Sinter's cases, as NumPy arrays."""

import itertools
import math

import numpy

PERIOD = 65521

# The input channels, output channels and stride of each residual block of ResNet-18.
RESNET_BLOCKS = [
    block
    for inputs, outputs, stride in ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2))
    for block in ((inputs, outputs, stride), (outputs, outputs, 1))
]


def seeded(seed: int, *sizes: int, scale: float = 1) -> numpy.ndarray:
    """The same as `values` in values.hpp."""
    n = numpy.arange(min(math.prod(sizes), PERIOD), dtype=numpy.int64) + 7919 * seed
    return numpy.resize(((n * n * n % PERIOD).astype(numpy.float32) / 32760 - 1) * scale, sizes)


class ConvolutionLayer:
    """A case that is one convolution. A signal is a map of one row, for which the peers have their fast layouts."""

    def __init__(self, name: str, batch: int, inputs: int, outputs: int, side: int, kernel: int, stride: int) -> None:
        height, kernel_height = (1, 1) if name == "conv1d" else (side, kernel)
        self.is_transposed = name == "conv_transpose2d"
        self.groups = inputs if name == "conv2d depthwise" else 1
        self.stride = stride
        self.padding = ((kernel_height - 1) // 2, (kernel - 1) // 2)
        channels = (inputs, outputs) if self.is_transposed else (outputs, inputs // self.groups)
        self.x = seeded(1, batch, inputs, height, side)
        self.weight = seeded(2, *channels, kernel_height, kernel, scale=0.1)
        self.bias = seeded(3, outputs)


class ResNetWeights:
    """Hands out the weights of the convolutions in the order of the state, as `seeded_resnet` fills Sinter's."""

    def __init__(self) -> None:
        self.fc_weight, self.fc_bias = seeded(2, 1000, 512, scale=0.01), seeded(3, 1000, scale=0.01)
        self.seeds = itertools.count(4)

    def next_convolution(self, inputs: int, outputs: int, kernel: int) -> numpy.ndarray:
        return seeded(next(self.seeds), outputs, inputs, kernel, kernel, scale=math.sqrt(6 / (inputs * kernel**2)))
