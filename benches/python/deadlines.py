"""How long after its deadline a run of one long operator ends."""

from __future__ import annotations

import time
from contextlib import suppress

import numpy as np
import onnx

import doppio.onnx
from doppio import serving

MATRIX = (6000, 6000)
IMAGE = (1, 128, 768, 768)
#: Each operator, with the shapes of `x` and, if it has one, of `w`.
CASES = {
    "MatMul(x, w)": [MATRIX, MATRIX],
    "Gemm<transA = 1>(x, x)": [MATRIX],
    'Einsum<equation = "ij,kj->ik">(x, x)': [MATRIX],
    "Conv(x, w)": [IMAGE, (128, 128, 3, 3)],
    "Conv<strides = [2, 2]>(x, w)": [IMAGE, (128, 128, 7, 7)],
    "Conv<group = 128>(x, w)": [IMAGE, (128, 1, 15, 15)],
    "ConvTranspose(x, w)": [(1, 128, 256, 256), (128, 128, 5, 5)],
    "MaxPool<kernel_shape = [15, 15]>(x)": [IMAGE],
    "Attention(x, x, x)": [(1, 4, 8192, 128)],
    "LSTM<hidden_size = 512>(x, w, w)": [(4000, 8, 512), (1, 2048, 512)],
    "Softmax(x)": [(12000, 12000)],
    "Pow(x, x)": [MATRIX],
    "Sin(x)": [(12000, 12000)],
    "Asinh(x)": [MATRIX],
    "Cast<to = 17>(x)": [MATRIX],
    "ArgMax(x)": [MATRIX],
    "LpNormalization(x)": [MATRIX],
    "Det(x)": [(1500, 1500)],
    "Unique(x)": [(1000, 1000)],
    "DFT(x)": [(500, 4001, 1)],
    "LpPool<kernel_shape = [5, 5]>(x)": [(1, 16, 500, 500)],
    "GridSample(x, x)": [(1, 200, 200, 2)],
    "RandomNormalLike(x)": [MATRIX],
}
TIMEOUTS = [0.01, 0.03, 0.1, 0.3]


def lateness(session: doppio.onnx.InferenceSession, x: np.ndarray, timeout: float) -> float:
    """In seconds, whether the run is stopped or finishes."""
    start = time.perf_counter()
    with suppress(serving.TimedOut):
        session.run(None, {"x": x}, timeout=timeout)
    return max(time.perf_counter() - start - timeout, 0)


def main() -> None:
    rng = np.random.default_rng(0)
    for call, shapes in CASES.items():
        x, *weights = (rng.random(shape, np.float32) for shape in shapes)
        sizes = ", ".join(map(str, x.shape))
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 23]> g (float[{sizes}] x) => (y) {{ y = {call} }}'
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(w, "w") for w in weights)
        session = doppio.onnx.InferenceSession(model.SerializeToString())
        worst = max(lateness(session, x, timeout) for timeout in TIMEOUTS)
        print(f"{1000 * worst:6.1f} ms  {call}")


if __name__ == "__main__":
    main()
