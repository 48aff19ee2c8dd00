"""Times feeding 4 MB batches through a `FeedQueue`, as a share of the speed of `numpy.copyto`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import numpy as np

import doppio
from doppio import core, workspace

SHAPE, CAPACITY, BATCHES, ROUNDS = (256, 4096), 2, 100, 21


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    source = np.random.default_rng(0).random(SHAPE, np.float32)
    target = np.empty_like(source)
    queue = doppio.FeedQueue(CAPACITY, [(-1, SHAPE[1])], [np.float32])
    workspace.FeedBlob("queue", queue)
    net = core.Net("consume")
    net.DequeueBlobs(["queue"], ["batch"])
    workspace.CreateNet(net)

    def copy() -> None:
        for _ in range(BATCHES):
            np.copyto(target, source)

    def alternate(consume: Callable[[], object]) -> None:
        for _ in range(BATCHES):
            queue.push([source])
            consume()

    def background() -> None:
        thread = queue.start([source] for _ in range(BATCHES))
        workspace.RunNet("consume", BATCHES)
        thread.join()
        queue.reopen()

    ways: dict[str, Callable[[], None]] = {
        "push, then pop": lambda: alternate(queue.pop),
        "push, then a net": lambda: alternate(lambda: workspace.RunNet("consume")),
        "a thread feeding a net": background,
    }
    for name, feed in ways.items():
        rounds = [(seconds(copy), seconds(feed)) for _ in range(ROUNDS)]
        rate = BATCHES * source.nbytes / statistics.median(ours for _, ours in rounds) / 1e9
        share = statistics.median(theirs / ours for theirs, ours in rounds)
        print(f"{name}: {rate:.1f} GB/s, {share:.0%} of numpy.copyto")
    np.testing.assert_array_equal(workspace.FetchBlob("batch"), source)


if __name__ == "__main__":
    main()
