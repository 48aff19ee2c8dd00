"""Runs one workload on one engine, in that engine's own Python, and times it on request.

It prints its first results as JSON, and then a median time for each line that it reads. It imports
nothing from its package, which the peers' environments do not have.
"""

from __future__ import annotations

import importlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Callable

import numpy as np

LEARNING_RATE = 0.01
MOMENTUM = 0.9
BURST_SECONDS = 0.2

Step = Callable[[], Any]


def _caffe2_interface(module: str, folder: Path, inputs: dict[str, Any]) -> Step:
    workspace = importlib.import_module(module)
    init = (folder / "init.pb").read_bytes()
    if (folder / "predict.pb").exists():
        predictor = workspace.Predictor(init, (folder / "predict.pb").read_bytes())
        return lambda: predictor.run(list(inputs.values()))[0]
    return training_step(workspace, init, (folder / "train.pb").read_bytes(), inputs)


def training_step(
    workspace: Any, init: Any, train: Any, inputs: dict[str, Any], device_option: Any = None
) -> Step:
    """Creates a training net through Caffe2's module `workspace`, or through doppio's."""

    def feed() -> None:
        for name, array in inputs.items():
            workspace.FeedBlob(name, array, device_option)

    def step() -> Any:
        feed()
        workspace.RunNet("train")
        return workspace.FetchBlob("loss")

    workspace.RunNetOnce(init)
    feed()
    workspace.CreateNet(train)
    return step


def _onnxruntime_interface(module: str, folder: Path, inputs: dict[str, Any], threads: int) -> Step:
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(str(folder / "model.onnx"), options)
    return lambda: session.run(None, inputs)[0]


def _openvino(folder: Path, inputs: dict[str, Any], threads: int) -> Step:
    options = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        # By default it gives up precision that the model asks for, which the other engines keep.
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
    }
    core = importlib.import_module("openvino").Core()
    request = core.compile_model(folder / "model.onnx", "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def _pytorch_layers(torch: Any) -> dict[str, Callable[..., Any]]:
    nn = torch.nn.functional
    return {
        "BatchMatMul": lambda a, b, **_: a @ b.mT,
        "Concat": lambda *xs, axis, add_axis=0: (torch.stack if add_axis else torch.cat)(xs, axis),
        "Conv": lambda x, w, b, stride, pad, **_: nn.conv2d(x, w, b, stride, pad),
        "FC": lambda x, w, b: nn.linear(x.flatten(1), w, b),
        "Flatten": lambda x: x.flatten(1),
        "MaxPool": lambda x, kernel, stride: nn.max_pool2d(x, kernel, stride),
        "Relu": torch.relu_,
        "Sigmoid": torch.sigmoid,
        "SparseLengthsSum": lambda table, ids, lengths: nn.embedding_bag(
            ids.view(len(lengths), -1), table, mode="sum"
        ),
    }


def _pytorch(folder: Path, inputs: dict[str, Any], threads: int) -> Step:
    torch = importlib.import_module("torch")
    torch.set_num_threads(threads)
    weights = {name: torch.from_numpy(w) for name, w in np.load(folder / "weights.npz").items()}
    # Its CPU convolutions are fastest channels-last.
    weights = {
        n: w.to(memory_format=torch.channels_last) if w.ndim == 4 else w for n, w in weights.items()
    }
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    return pytorch_step(torch, folder, weights, lambda: tensors)


def pytorch_step(
    torch: Any, folder: Path, weights: dict[str, Any], load_inputs: Callable[[], dict[str, Any]]
) -> Step:
    """Predicts or trains, on the device that the weights and the inputs are on."""
    functions, layers = _pytorch_layers(torch), json.loads((folder / "layers.json").read_text())

    def forward(tensors: dict[str, Any]) -> Any:
        values = {**weights, **tensors}
        for kind, names, output, arguments in layers:
            values[output] = functions[kind](*(values[name] for name in names), **arguments)
        return values[output]

    if (folder / "predict.pb").exists():
        infer = torch.inference_mode()(forward)
        return lambda: infer(load_inputs()).cpu().numpy()

    parameters = [weight.requires_grad_() for weight in weights.values()]
    optimizer = torch.optim.SGD(parameters, lr=LEARNING_RATE, momentum=MOMENTUM, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        tensors = load_inputs()
        loss = torch.nn.functional.cross_entropy(forward(tensors), tensors["input1"].long())
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _load(engine: str, folder: Path, threads: int) -> Step:
    inputs = dict(np.load(folder / "inputs.npz"))
    if engine == "onnxruntime":
        step = _onnxruntime_interface("onnxruntime", folder, inputs, threads)
    elif engine == "doppio" and not (folder / "init.pb").exists():
        step = _onnxruntime_interface("doppio.onnx", folder, inputs, threads)
    elif engine == "openvino":
        step = _openvino(folder, inputs, threads)
    elif engine == "pytorch":
        step = _pytorch(folder, inputs, threads)
    else:
        module = "doppio.workspace" if engine == "doppio" else "caffe2.python.workspace"
        step = _caffe2_interface(module, folder, inputs)
    if not (folder / "train.pb").exists():
        return step
    random = np.random.RandomState(0)

    def on_new_labels() -> Any:
        # A memorised batch would have gradients so small that they time denormal arithmetic.
        random.shuffle(inputs["input1"])
        return step()

    return on_new_labels


def _time(step: Step) -> float:
    step()
    times: list[float] = []
    while sum(times) < BURST_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(engine: str, folder: str, threads: str) -> None:
    step = _load(engine, Path(folder), int(threads))
    print(json.dumps([np.ravel(step()).tolist() for _ in range(3)]), flush=True)
    while sys.stdin.readline():
        print(_time(step), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
