//! The speed that no kernel can exceed, for benchmarks to compare with.

use std::hint::black_box;

use crate::dispatch;
use crate::vector::{Floats, Simd};

/// Does some millions of multiply-adds in registers, on this thread, and returns how many.
pub fn peak_loop() -> usize {
    dispatch!(|s| multiply_add(s))
}

#[inline(always)]
fn multiply_add<S: Simd>(s: S) -> usize {
    const STEPS: usize = 100_000;
    let mut sums = [s.zero(); 12];
    for sum in &mut sums {
        *sum = s.splat(black_box(1.0));
    }
    let factor = s.splat(black_box(1e-3));
    for _ in 0..STEPS {
        for sum in &mut sums {
            *sum = factor.mul_add(factor, *sum);
        }
    }
    let mut total = s.zero();
    for sum in sums {
        total = total + sum;
    }
    black_box(total.sum());
    STEPS * sums.len() * S::LANES
}
