"""The workloads, and the files from which every engine loads them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

import numpy as np

from doppio import core

from . import architectures
from .engines import LEARNING_RATE, MOMENTUM
from .model import Model, Value, arguments

ONNX_PEERS = ("onnxruntime", "openvino")


@dataclass(frozen=True)
class Workload:
    layers: Callable[[Model, Value], Value]
    input_shape: tuple[int, ...] = (1, 3, 224, 224)
    peers: tuple[str, ...] = (*ONNX_PEERS, "caffe2")
    trains: bool = False

    def write(self, folder: Path) -> None:
        model = Model()
        output = self.layers(model, model.feed(model.noise(*self.input_shape)))
        folder.mkdir(parents=True, exist_ok=True)
        if "onnxruntime" in self.peers:
            from . import to_onnx  # Only these workloads need the onnx package.

            (folder / "model.onnx").write_bytes(to_onnx.convert(model, output.name))
        if "pytorch" in self.peers:
            layers = [(op.type, list(op.input), op.output[0], arguments(op)) for op in model.net.op]
            (folder / "layers.json").write_text(json.dumps(layers))
            np.savez(folder / "weights.npz", **model.weights)
        if self.trains:
            _add_training(model, output)
        else:
            model.net.external_input.extend([*model.inputs, *model.weights])
            model.net.external_output.append(output.name)
        np.savez(folder / "inputs.npz", **model.inputs)
        (folder / "init.pb").write_bytes(model.init_net().SerializeToString())
        (folder / ("train.pb" if self.trains else "predict.pb")).write_bytes(
            model.net.SerializeToString()
        )


def _add_training(model: Model, logits: Value) -> None:
    """Softmax loss, and gradient descent with momentum."""
    batch = len(next(iter(model.inputs.values())))
    labels = model.feed(model.random.integers(10, size=batch, dtype=np.int32))
    net = core.Net(model.net)
    net.SoftmaxWithLoss([logits.name, labels.name], ["probabilities", "loss"])
    gradients = {
        str(blob): gradient for blob, gradient in net.AddGradientOperators(["loss"]).items()
    }
    parameters = list(model.weights)
    rate = model.weight(np.array([LEARNING_RATE]))
    for name in parameters:
        gradient, velocity = gradients[name], model.weight(np.zeros_like(model.weights[name]))
        net.MomentumSGDUpdate(
            [gradient, velocity, rate, name], [gradient, velocity, name], momentum=MOMENTUM
        )
    model.net = net.Proto()
    model.net.name = "train"


_EAGER = ("pytorch", "caffe2")

WORKLOADS = {
    "resnet50": Workload(architectures.resnet50),
    "squeezenet": Workload(architectures.squeezenet),
    "mobilenet_v2": Workload(architectures.mobilenet_v2),
    "dlrm": Workload(architectures.dlrm, (128, 13), _EAGER),
    "train_lenet": Workload(architectures.lenet, (64, 1, 28, 28), _EAGER, trains=True),
    "train_mlp": Workload(architectures.mlp, (64, 784), _EAGER, trains=True),
    "vgg11": Workload(architectures.vgg11),
    "inception": Workload(architectures.inception),
    "densenet121": Workload(architectures.densenet121),
    "shufflenet": Workload(architectures.shufflenet),
    "resnet50_batch8": Workload(architectures.resnet50, (8, 3, 224, 224)),
    "squeezenet_batch32": Workload(architectures.squeezenet, (32, 3, 224, 224)),
}
