"""Starts the service on loopback, and checks its answers and its memory under mixed traffic.

python docs/examples/service/soak.py target/release/service-example
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

TOKENS = 1000
WIDTH = 64
TABLE = np.random.default_rng(0).standard_normal((TOKENS, WIDTH), np.float32) / 8
#: One head of self-attention, pooled. Its memory grows with the square of the length.
MODEL = """<ir_version: 8, opset_import: ["": 17]>
g (int64[batch, length] ids) => (float[batch, 64] pooled) {
    x = Gather(table, ids)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    weights = Tanh(scores)
    mixed = MatMul(weights, x)
    pooled = ReduceMean<axes = [1], keepdims = 0>(mixed)
}"""
#: How often each kind of request comes.
KINDS = {
    "good": 0.7995,
    "huge": 0.0005,
    "too large": 0.02,
    "unknown token": 0.04,
    "wrong rank": 0.04,
    "broken JSON": 0.04,
    "dropped": 0.06,
}
STATUSES = {"good": 200, "huge": 200, "too large": 413}


def expected(ids: np.ndarray) -> np.ndarray:
    x = TABLE[ids]
    return (np.tanh(x @ x.transpose(0, 2, 1)) @ x).mean(axis=1)


def request(connection: HTTPConnection, kind: str, rng: np.random.Generator) -> str:
    """Checks the answer to one request. Returns `kind`, or else that it timed out."""
    length = {"huge": 3200, "too large": 9000}.get(kind)
    shape = (1, length) if length else (rng.integers(1, 5), rng.integers(1, 251))
    ids = rng.integers(0, TOKENS, shape)
    if kind == "unknown token":
        ids[-1, -1] = TOKENS
    sizes = [ids.size] if kind == "wrong rank" else ids.shape
    body = json.dumps([{"shape": sizes, "data": ids.ravel().tolist()}])
    body = body[:-2] if kind == "broken JSON" else body
    connection.request("POST", "/run", body, {"Content-Type": "application/json"})
    if kind == "dropped":
        connection.close()
        return kind
    response = connection.getresponse()
    answer = response.read()
    if response.status == 504:
        return "timed out"
    assert response.status == STATUSES.get(kind, 400), (kind, response.status, answer)
    if response.status == 200:
        [output] = json.loads(answer)
        found = np.reshape(output["data"], output["shape"])
        np.testing.assert_allclose(found, expected(ids), rtol=1e-3, atol=1e-3)
    return kind


def client(port: int, seed: int, end: float, pause: float) -> Counter[str]:
    rng = np.random.default_rng(seed)
    connection = HTTPConnection("127.0.0.1", port)
    counts: Counter[str] = Counter()
    while time.monotonic() < end:
        time.sleep(rng.uniform(0, 2 * pause))
        kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
        counts[request(connection, kind, rng)] += 1
    return counts


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def soak(server: subprocess.Popen[str], clients: int, seconds: int, pause: float) -> None:
    assert server.stdout
    port = int(server.stdout.readline().rsplit(":", 1)[1])
    end = time.monotonic() + seconds
    samples = []
    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client, port, seed, end, pause) for seed in range(clients)]
        while time.monotonic() < end:
            time.sleep(0.2)
            samples.append(megabytes(server.pid))
    counts = sum((done.result() for done in running), Counter())
    print(f"{counts.total()} requests, and no wrong answer: {dict(counts)}")
    fifths = [round(float(np.median(part)), 1) for part in np.array_split(samples, 5)]
    print(f"median MB in each fifth of the time: {fifths}; at most {max(samples):.0f}")
    assert counts["timed out"] <= counts.total() / 100, "the service does not keep up"
    assert fifths[-1] <= fifths[1] + 5, "the memory grows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--pause", type=float, default=0.5, help="a client's mean, in seconds")
    args = parser.parse_args()
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(numpy_helper.from_array(TABLE, "table"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        command = [args.program, f"{folder}/model.onnx", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                soak(server, args.clients, args.seconds, args.pause)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
