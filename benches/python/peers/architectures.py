"""The layers of well-known models. Each function returns the model's output."""

from __future__ import annotations

import numpy as np

from .model import Model, Value


def resnet50(m: Model, x: Value) -> Value:
    """Version 1.5, which strides in the 3x3 convolutions."""
    x = m.apply("MaxPool", m.relu(m.norm(m.conv(x, 64, 7, 2))), kernel=3, stride=2, pad=1)
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = m.relu(m.norm(m.conv(x, width, 1)))
            y = m.relu(m.norm(m.conv(y, width, 3, stride)))
            y = m.norm(m.conv(y, 4 * width, 1))
            x = m.relu(m.apply("Sum", y, x if block else m.norm(m.conv(x, 4 * width, 1, stride))))
    return m.classify(x)


def squeezenet(m: Model, x: Value) -> Value:
    """Version 1.1."""
    x = m.relu(m.conv(x, 64, 3, 2, pad=0))
    for stage in [(16, 16), (32, 32), (48, 48, 64, 64)]:
        x = m.apply("MaxPool", x, kernel=3, stride=2)
        for width in stage:
            x = m.relu(m.conv(x, width, 1))
            x = m.concat([m.relu(m.conv(x, 4 * width, kernel)) for kernel in (1, 3)])
    return m.apply("AveragePool", m.relu(m.conv(x, 1000, 1)), global_pooling=1)


def mobilenet_v2(m: Model, x: Value) -> Value:
    def relu6(y: Value) -> Value:
        return m.apply("Clip", m.norm(y), min=0.0, max=6.0)

    x = relu6(m.conv(x, 32, 3, 2))
    widths = [16] + [24] * 2 + [32] * 3 + [64] * 4 + [96] * 3 + [160] * 3 + [320]
    for block, width in enumerate(widths):
        y = relu6(m.conv(x, 6 * x.width, 1)) if block else x
        y = relu6(m.conv(y, y.width, 3, 2 if block in (1, 3, 6, 13) else 1, group=y.width))
        y = m.norm(m.conv(y, width, 1))
        x = m.apply("Sum", y, x) if width == x.width else y
    return m.classify(relu6(m.conv(x, 1280, 1)))


def vgg11(m: Model, x: Value) -> Value:
    """The convolutions of VGG-11, under a small classifier."""
    for stage in [(64,), (128,), (256, 256), (512, 512), (512, 512)]:
        for width in stage:
            x = m.relu(m.conv(x, width, 3))
        x = m.apply("MaxPool", x, kernel=2, stride=2)
    return m.dense(m.relu(m.dense(m.flatten(x, 512 * 7 * 7), 512)), 1000)


def inception(m: Model, x: Value) -> Value:
    """GoogLeNet."""

    def unit(y: Value, width: int, kernel: int, stride: int = 1) -> Value:
        return m.relu(m.conv(y, width, kernel, stride))

    def shrink(y: Value) -> Value:
        return m.apply("MaxPool", y, kernel=3, stride=2, pad=1)

    def lrn(y: Value) -> Value:
        return m.apply("LRN", y, size=5, alpha=1e-4, beta=0.75, bias=1.0)

    x = lrn(unit(unit(lrn(shrink(unit(x, 64, 7, 2))), 64, 1), 192, 3))
    modules = [
        (64, 96, 128, 16, 32, 32),
        (128, 128, 192, 32, 96, 64),
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
        (256, 160, 320, 32, 128, 128),
        (384, 192, 384, 48, 128, 128),
    ]
    for index, (ones, before_threes, threes, before_fives, fives, pooled) in enumerate(modules):
        x = shrink(x) if index in (0, 2, 7) else x
        branches = [
            unit(x, ones, 1),
            unit(unit(x, before_threes, 1), threes, 3),
            unit(unit(x, before_fives, 1), fives, 5),
            unit(m.apply("MaxPool", x, kernel=3, stride=1, pad=1), pooled, 1),
        ]
        x = m.concat(branches)
    return m.classify(x)


def densenet121(m: Model, x: Value) -> Value:
    def unit(y: Value, width: int, kernel: int) -> Value:
        return m.conv(m.relu(m.norm(y)), width, kernel)

    x = m.apply("MaxPool", m.relu(m.norm(m.conv(x, 64, 7, 2))), kernel=3, stride=2, pad=1)
    for stage, layers in enumerate([6, 12, 24, 16]):
        if stage:
            x = m.apply("AveragePool", unit(x, x.width // 2, 1), kernel=2, stride=2)
        for _ in range(layers):
            x = m.concat([x, unit(unit(x, 128, 1), 32, 3)])
    return m.classify(m.relu(m.norm(x)))


def shufflenet(m: Model, x: Value) -> Value:
    """Version 1 with four groups, whose widths are no multiples of a vector."""
    x = m.apply("MaxPool", m.relu(m.norm(m.conv(x, 24, 3, 2))), kernel=3, stride=2, pad=1)
    for width, blocks in [(272, 4), (544, 8), (1088, 4)]:
        for block in range(blocks):
            y = m.relu(m.norm(m.conv(x, width // 4, 1, group=4)))
            y = m.apply("ChannelShuffle", y, group=4)
            y = m.norm(m.conv(y, y.width, 3, 1 if block else 2, group=y.width))
            y = m.norm(m.conv(y, width if block else width - x.width, 1, group=4))
            if block:
                x = m.relu(m.apply("Sum", y, x))
            else:
                x = m.relu(m.concat([y, m.apply("AveragePool", x, kernel=3, stride=2, pad=1)]))
    return m.classify(x)


def dlrm(m: Model, x: Value) -> Value:
    """Eight tables of 50,000 rows, with 40 lookups a sample, between two perceptrons."""
    batch = len(m.inputs[x.name])
    for width in (512, 256, 64):
        x = m.relu(m.dense(x, width))
    features = [x]
    for _ in range(8):
        table = m.weight(m.noise(50_000, 64) * 0.02)
        ids = m.feed(m.random.integers(50_000, size=40 * batch))
        lengths = m.feed(np.full(batch, 40, np.int32))
        features.append(m.layer("SparseLengthsSum", [table, ids.name, lengths.name], 64))
    stack = m.concat(features, add_axis=1)
    x = m.concat([x, m.flatten(m.apply("BatchMatMul", stack, stack, trans_b=1), 81)])
    return m.apply("Sigmoid", m.dense(m.relu(m.dense(m.relu(m.dense(x, 512)), 256)), 1))


def lenet(m: Model, x: Value) -> Value:
    for width in (20, 50):
        x = m.apply("MaxPool", m.conv(x, width, 5, pad=0), kernel=2, stride=2)
    return m.dense(m.relu(m.dense(Value(x.name, 800), 500)), 10)


def mlp(m: Model, x: Value) -> Value:
    return m.dense(m.relu(m.dense(m.relu(m.dense(x, 512)), 512)), 10)
