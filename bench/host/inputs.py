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


def split_precision(name: str) -> tuple[str, str]:
    """The same as `formula` and `precision` in cases.hpp."""
    formula, _, precision = name.partition(" in ")
    return formula, precision or "float"


class SmolLm2:
    """The sizes and weights of smollm2.hpp. The gains of the norms are 1, and a token's number is its position."""

    LAYERS, HEADS, KEY_HEADS, HEAD_WIDTH, WIDTH, HIDDEN, VOCABULARY = 30, 9, 3, 64, 576, 1536, 49152
    EPSILON, ROPE_BASE = 1e-5, 1e5

    @classmethod
    def embedding(cls) -> numpy.ndarray:
        return seeded(2, cls.VOCABULARY, cls.WIDTH, scale=0.5)

    @classmethod
    def layer(cls, number: int) -> list[numpy.ndarray]:
        """The weights of the queries, keys, values and output, and of the gate, up and down projections."""
        square, keys, wide = (cls.WIDTH,) * 2, (cls.KEY_HEADS * cls.HEAD_WIDTH, cls.WIDTH), (cls.HIDDEN, cls.WIDTH)
        shapes = square, keys, keys, square, wide, wide, wide[::-1]
        return [seeded(seed, *shape, scale=0.02) for seed, shape in enumerate(shapes, 3 + 7 * number)]

    @classmethod
    def angles(cls, positions: int) -> numpy.ndarray:
        frequencies = cls.ROPE_BASE ** -(numpy.arange(0, cls.HEAD_WIDTH, 2) / cls.HEAD_WIDTH)
        return numpy.outer(numpy.arange(positions), frequencies).astype(numpy.float32)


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
