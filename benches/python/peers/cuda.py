"""Times doppio beside eager PyTorch on a GPU, and a feed queue beside a plain pinned copy.

Each step takes its inputs from NumPy and gives its result back, so it includes both copies.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import doppio
from doppio import core, workspace
from doppio.proto import caffe2_pb2

from .engines import Step, _time, pytorch_step, training_step
from .workloads import WORKLOADS

MUST_MATCH_PYTORCH = ("dlrm", "train_mlp")
FEED_SHARE = 0.9


def _placed(path: Path, option: Any) -> Any:
    net = caffe2_pb2.NetDef.FromString(path.read_bytes())
    net.device_option.CopyFrom(option)
    return net


def _option(device: str) -> Any:
    return core.DeviceOption(caffe2_pb2.CUDA if device == "cuda" else caffe2_pb2.CPU)


def _doppio(folder: Path, inputs: dict[str, Any], device: str) -> Step:
    option = _option(device)
    init = _placed(folder / "init.pb", option)
    if (folder / "predict.pb").exists():
        predictor = workspace.Predictor(init, _placed(folder / "predict.pb", option), device=device)
        return lambda: predictor.run(list(inputs.values()))[0]
    workspace.ResetWorkspace()
    return training_step(workspace, init, _placed(folder / "train.pb", option), inputs, option)


def _pytorch(folder: Path, inputs: dict[str, Any], device: str) -> Step:
    weights = {
        n: torch.tensor(w, device=device) for n, w in np.load(folder / "weights.npz").items()
    }

    def upload() -> dict[str, Any]:
        return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}

    return pytorch_step(torch, folder, weights, upload)


def _compare(name: str, device: str) -> bool:
    with tempfile.TemporaryDirectory() as path:
        WORKLOADS[name].write(Path(path))
        inputs = dict(np.load(Path(path) / "inputs.npz"))
        steps = [load(Path(path), inputs, device) for load in (_doppio, _pytorch)]
    results = [[step() for _ in range(3)] for step in steps]
    np.testing.assert_allclose(results[0], results[1], rtol=1e-3, atol=1e-4)
    ours, theirs = np.median([[_time(step) for step in steps] for _ in range(5)], axis=0)
    print(f"{name}: doppio {ours * 1e3:.3f} ms, PyTorch {theirs * 1e3:.3f} ms")
    return name not in MUST_MATCH_PYTORCH or bool(ours <= theirs)


def _feeding(device: str, batches: int = 100) -> bool:
    batch, option = np.ones((64, 3, 224, 224), np.float32), _option(device)
    queue = doppio.FeedQueue(4, shapes=[batch.shape], place=device)
    net = core.Net("take")
    net.DequeueBlobs("queue", "batch", device_option=option)
    net.Slice("batch", "corner", starts=[0] * 4, ends=[1] * 4, device_option=option)
    workspace.ResetWorkspace()
    workspace.FeedBlob("queue", queue)
    workspace.CreateNet(net)
    queue.start([batch] for _ in range(2 * batches))
    for _ in ("warm", "timed"):
        start = time.perf_counter()
        workspace.RunNet(net, batches)
        workspace.FetchBlob("corner")
        ours = (time.perf_counter() - start) / batches

    source = torch.ones(batch.shape, pin_memory=device == "cuda")
    target = torch.empty(batch.shape, device=device)
    plain = _time(lambda: target.copy_(source)[0, 0, 0, 0].item())
    rates = [batch.nbytes / seconds / 1e9 for seconds in (ours, plain)]
    print(f"feeding: doppio {rates[0]:.1f} GB/s, a pinned copy {rates[1]:.1f} GB/s")
    return bool(rates[0] >= FEED_SHARE * rates[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    # doppio computes in full float32.
    torch.backends.cudnn.allow_tf32 = False
    passed = {name: _compare(name, device) for name in ("dlrm", "train_mlp", "train_lenet")}
    passed["feeding"] = _feeding(device)
    if slow := [name for name, fast in passed.items() if not fast]:
        sys.exit(f"slower than the goal: {', '.join(slow)}")


if __name__ == "__main__":
    main()
