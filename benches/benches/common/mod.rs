//! What the benchmarks of kernels share.

use criterion::Throughput;
use doppio_kernels::conv::Window;

/// Ordinary values, around zero.
pub(crate) fn values(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index % 23) as f32 / 23.0 - 0.5).collect()
}

/// A throughput that counts multiplications and additions alike.
pub(crate) fn operations(multiply_adds: usize) -> Throughput {
    Throughput::Elements(2 * multiply_adds as u64)
}

/// A square window, padded by half its kernel.
pub(crate) fn square(kernel: usize, stride: usize) -> Window {
    Window { kernel: [kernel; 2], stride: [stride; 2], dilation: [1; 2], pads: [kernel / 2; 4] }
}
