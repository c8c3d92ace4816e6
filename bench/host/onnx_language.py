"""MiniLM and SmolLM2 as ONNX models, with the fused operators that ONNX Runtime's own exporters write."""

import math

import numpy
from inputs import SmolLm2, seeded
from onnx_graph import FUSED, Graph

GROUP = 32


def minilm_graph(sentences: int, tokens: int) -> Graph:
    graph = Graph()
    x = graph.input(seeded(1, sentences, tokens, 384))
    mask = graph.input((seeded(2, sentences, tokens) > -0.6).astype(numpy.int32))
    ones, zeros = numpy.ones(384, numpy.float32), numpy.zeros(384, numpy.float32)

    def layer(seed: int, inputs: int, outputs: int) -> tuple[numpy.ndarray, numpy.ndarray]:
        bound = 1 / math.sqrt(inputs)
        return seeded(seed, outputs, inputs, scale=bound).T, seeded(seed + 1, outputs, scale=bound)

    def add_and_norm(hidden: str, skipped: str, weight: numpy.ndarray, bias: numpy.ndarray) -> str:
        product = graph.apply("MatMul", hidden, weight)
        return graph.apply("SkipLayerNormalization", product, skipped, ones, zeros, bias, domain=FUSED, epsilon=1e-5)

    for seed in range(3, 3 + 8 * 6, 8):
        heads = graph.apply("Attention", x, *layer(seed + 4, 384, 1152), mask, domain=FUSED, num_heads=12)
        x = add_and_norm(heads, x, *layer(seed + 6, 384, 384))
        up, up_bias = layer(seed, 384, 1536)
        hidden = graph.apply("BiasGelu", graph.apply("MatMul", x, up), up_bias, domain=FUSED)
        x = add_and_norm(hidden, x, *layer(seed + 2, 1536, 384))
    return graph


def smollm2_graph(is_quantized: bool, is_token: bool, length: int) -> Graph:
    graph, sizes = Graph(), SmolLm2

    def inputs_for(first: int, end: int) -> list[numpy.ndarray]:
        return [numpy.arange(first, end)[None], numpy.array([end - 1], numpy.int32), numpy.array(end, numpy.int32)]

    timed = inputs_for(length, length + 1) if is_token else inputs_for(0, length)
    tokens, last_position, total = (graph.input(x, is_fixed=x.ndim < 2) for x in timed)
    graph.inputs_before = dict(zip((tokens, last_position, total), inputs_for(0, length), strict=True))
    angles, gain = sizes.angles(length + 1), graph.constant(numpy.ones(sizes.WIDTH, numpy.float32))
    rotations = graph.constant(numpy.cos(angles)), graph.constant(numpy.sin(angles))

    def norm(x: str) -> str:
        return graph.apply("SimplifiedLayerNormalization", x, gain, epsilon=sizes.EPSILON)

    def linear(x: str, weight: numpy.ndarray) -> str:
        if not is_quantized:
            return graph.apply("MatMul", x, weight.T)
        outputs, inputs = weight.shape
        groups = weight.reshape(outputs, -1, GROUP)
        scales = abs(groups).max(-1) / 127
        steps = (numpy.rint(groups / scales[..., None]) + 128).astype(numpy.uint8)
        # Level 4 rounds the activations to 8 bits too, and is the fastest.
        options = {"K": inputs, "N": outputs, "bits": 8, "block_size": GROUP, "accuracy_level": 4}
        return graph.apply("MatMulNBits", x, steps, scales.ravel(), domain=FUSED, **options)

    x = graph.apply("Gather", sizes.embedding(), tokens)
    for number in range(sizes.LAYERS):
        q, k, v, output, gate, up, down = sizes.layer(number)
        caches = [graph.input(numpy.zeros((1, sizes.KEY_HEADS, length + 1, sizes.HEAD_WIDTH), "f4")) for _ in "kv"]
        qkv = linear(norm(x), numpy.concatenate([q, k, v]))
        heads = {"num_heads": sizes.HEADS, "kv_num_heads": sizes.KEY_HEADS, "do_rotary": 1}
        operands = qkv, "", "", *caches, last_position, total, *rotations
        mixed = graph.apply("GroupQueryAttention", *operands, domain=FUSED, rewrites=caches, **heads)
        x = graph.apply("Add", x, linear(mixed, output))
        normed = norm(x)
        gates = graph.apply("QuickGelu", linear(normed, gate), domain=FUSED, alpha=1.0)
        x = graph.apply("Add", x, linear(graph.apply("Mul", gates, linear(normed, up)), down))
    linear(norm(graph.apply("Gather", x, numpy.array(-1), axis=1)), sizes.embedding())
    return graph
