"""Times the sparse forms of `MulOp` beside SciPy, on one thread, copies in and out included."""

from __future__ import annotations

import os
import statistics
import timeit
from typing import Any

import numpy as np
import scipy.sparse

import doppio

SIZE, WIDTH, ROUNDS = 2000, 128, 15


def speedup(a: Any, b: Any, transposed: bool) -> tuple[float, float]:
    """doppio's seconds, and the median over rounds of SciPy's time divided by that."""
    product, left = doppio.Function("MulOp", {"aTrans": transposed}), a.T if transposed else a
    expected = left @ b
    c = np.empty(expected.shape, np.float32)
    product.calc([a, b], [c])
    np.testing.assert_allclose(c, expected, atol=1e-3)
    engines = (lambda: product.calc([a, b], [c]), lambda: left @ b)
    rounds = [[timeit.timeit(run, number=3) / 3 for run in engines] for _ in range(ROUNDS)]
    return statistics.median(r[0] for r in rounds), statistics.median(r[1] / r[0] for r in rounds)


def main() -> None:
    os.environ["DOPPIO_NUM_THREADS"] = "1"
    tall = np.random.default_rng(0).standard_normal((SIZE, WIDTH), dtype=np.float32)
    wide = tall.T.copy()
    for density in (0.01, 0.1):
        csr = scipy.sparse.random(SIZE, SIZE, density, "csr", np.float32, random_state=0)
        forms = {
            "CSR x dense": (csr, tall, False),
            "CSR transposed x dense": (csr, tall, True),
            "dense x CSR": (wide, csr, False),
            "dense x CSC": (wide, csr.tocsc(), False),
        }
        for name, operands in forms.items():
            seconds, ratio = speedup(*operands)
            print(f"{name} at {density:.0%}: {seconds * 1e3:.2f} ms, {ratio:.2f}x SciPy")


if __name__ == "__main__":
    main()
