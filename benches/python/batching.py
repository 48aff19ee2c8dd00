"""Throughput and latency of single queries to a BERT-like ONNX model, with and without a batcher.

    python benches/python/batching.py path/to/all-MiniLM-L6-v2/model.onnx

Each client sends its next query as soon as it has an answer. The two ways take turns.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import numpy as np

from doppio import onnx, serving

Query = dict[str, np.ndarray]
Run = Callable[[Query], list[np.ndarray]]


def query(session: onnx.InferenceSession, tokens: int, seed: int) -> Query:
    ids = np.random.default_rng(seed).integers(1000, 20000, (1, tokens))
    values = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return {port.name: values[port.name] for port in session.get_inputs()}


def client(
    run: Run, ready: Barrier, seconds: float, feed: Query, expected: np.ndarray
) -> list[float]:
    ready.wait()
    end = time.perf_counter() + seconds
    latencies = []
    while (start := time.perf_counter()) < end:
        found = run(feed)[0]
        latencies.append(time.perf_counter() - start)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    return latencies


def measure(
    run: Run, queries: list[Query], answers: list[np.ndarray], seconds: float
) -> list[float]:
    """Queries a second, and the median and the 99th percentile of their milliseconds."""
    ready = Barrier(len(queries) + 1)
    with ThreadPoolExecutor(len(queries)) as pool:
        each = pool.map(partial(client, run, ready, seconds), queries, answers)
        start = time.perf_counter()
        ready.wait()
        latencies = np.concatenate(list(each))
    rate = len(latencies) / (time.perf_counter() - start)
    return [rate, *np.percentile(1000 * latencies, [50, 99])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    session = onnx.InferenceSession(args.model)
    ways = {"direct": partial(session.run, None), "batched": serving.Batcher(session).run}
    for clients in args.clients:
        queries = [query(session, args.tokens, seed) for seed in range(clients)]
        answers = [session.run(None, feed)[0] for feed in queries]
        rounds = [
            [measure(run, queries, answers, args.seconds) for run in ways.values()]
            for _ in range(args.rounds)
        ]
        for name, results in zip(ways, zip(*rounds)):
            rate, median, slowest = map(statistics.median, zip(*results))
            latencies = f"median {median:.1f} ms, 99% {slowest:.1f} ms"
            print(f"{clients:3} clients, {name:7}: {rate:4.0f}/s, {latencies}")


if __name__ == "__main__":
    main()
