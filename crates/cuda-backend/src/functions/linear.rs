//! Matrix products and fully connected layers.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::linear::{
    BatchMatMul, FullyConnected, FullyConnectedGradient, MatMul, Product,
};

use super::elementwise::add_bias;
use crate::blas::Gemm;
use crate::call::Call;
use crate::generated::enums::Number;
use crate::parameters::Groups;

register_function!(FullyConnected, Cuda, fully_connected);
register_function!(FullyConnectedGradient, Cuda, fully_connected_gradient);
register_function!(MatMul, Cuda, mat_mul);
register_function!(BatchMatMul, Cuda, batch_mat_mul);

fn fully_connected(
    layer: &FullyConnected,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x, w, b], [y]) = gpu.arrays();
    Gemm::from(layer.product(inputs)?).run(&gpu, x, w, y)?;
    add_bias(&gpu, b, 1, [layer.min, layer.max], y)
}

fn fully_connected_gradient(
    how: &FullyConnectedGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x, w, dy], [dw, db, dx]) = gpu.arrays();
    let Product { rows, depth, columns, transposed: [_, row_per_output] } =
        how.0.product(inputs)?;
    if row_per_output {
        Gemm::new([columns, rows, depth], [true, false]).run(&gpu, dy, x, dw)?;
    } else {
        Gemm::new([depth, rows, columns], [true, false]).run(&gpu, x, dy, dw)?;
    }
    if outputs.len() > 2 {
        Gemm::new([rows, columns, depth], [false, !row_per_output]).run(&gpu, dy, w, dx)?;
    }
    Groups::channels([rows, columns, 1])?.sum(&gpu, Number::F32, dy, db)
}

fn mat_mul(how: &MatMul, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([a, b], [y]) = gpu.arrays();
    Gemm::from(how.product(inputs)?).run(&gpu, a, b, y)
}

fn batch_mat_mul(how: &BatchMatMul, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let batches = how.batches(inputs)?;
    let ([a, b], [y]) = gpu.arrays();
    let Product { rows, depth, columns, .. } = batches.product;
    if y.len() == 0 {
        return Ok(());
    }
    let gemm = Gemm::from(batches.product);
    let count = y.len() / (rows * columns);
    let last = batches.operands(count - 1);
    if last.iter().all(|&matrix| matrix == 0 || matrix == count - 1) {
        return gemm.stacked(count, last.map(|matrix| matrix > 0)).run(&gpu, a, b, y);
    }
    let [size_a, size_b, size_y] = [rows * depth, depth * columns, rows * columns];
    (0..count).try_for_each(|index| {
        let [of_a, of_b] = batches.operands(index);
        let a = a.floats(of_a * size_a, size_a);
        let b = b.floats(of_b * size_b, size_b);
        gemm.run(&gpu, a, b, y.floats(index * size_y, size_y))
    })
}
