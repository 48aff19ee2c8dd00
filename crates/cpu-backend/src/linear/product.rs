//! Fully connected layers and products of matrices.

use std::sync::Arc;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Mode, register_function};
use doppio_kernels::gemm::{
    Bias, Epilogue, Finiteness, Matrix, gemm, gemm_batched, gemm_packed, pack, packed_len,
};
use doppio_signatures::linear::{
    BatchMatMul, FullyConnected, FullyConnectedGradient, FullyConnectedInputGradient, MatMul,
    Product,
};
use doppio_tensor::Tensor;

use crate::arguments::floats;

register_function!(FullyConnected, Cpu, fully_connected, adds: true, only: ["FC", "FCTransposed"]);
// Its limits apply before adding, which the kernel cannot do.
register_function!(FullyConnected, Cpu, fully_connected, only: ["FusedFC"]);
register_function!(FullyConnectedGradient, Cpu, fully_connected_gradient, adds: true);
register_function!(FullyConnectedInputGradient, Cpu, fully_connected_input_gradient, adds: true);
register_function!(MatMul, Cpu, mat_mul, adds: true);
register_function!(BatchMatMul, Cpu, batch_mat_mul, adds: true);

/// A product with a side no longer than this reads its operands as fast where they lie.
const THIN: usize = 4;

fn fully_connected(
    layer: &FullyConnected,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let bias = Bias::Columns(inputs[2].data()?);
    let epilogue = Epilogue { bias, min: layer.min, max: layer.max, ..epilogue(&outputs[0]) };
    multiply(layer.product(inputs)?, inputs, &mut outputs[0], &epilogue)
}

fn fully_connected_gradient(
    FullyConnectedGradient(layer): &FullyConnectedGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let product @ Product { rows, depth, columns, transposed } = layer.product(inputs)?;
    let [x, w, dy] = floats(inputs)?;
    let ((x, w), dy) = (operands(product, x, w), Matrix::new(dy, rows, columns));
    let dw = if transposed[1] { (dy.t(), x, depth) } else { (x.t(), dy, columns) };
    let db = (Matrix::strided(&[1.0], 1, rows, 0, 0), dy, columns);
    for (output, (a, b, stride)) in outputs.iter_mut().zip([dw, db, (dy, w.t(), depth)]) {
        let epilogue = epilogue(output);
        if !output.is_empty() {
            gemm(a, b, output.data_mut()?, stride, &epilogue);
        }
    }
    Ok(())
}

fn fully_connected_input_gradient(
    FullyConnectedInputGradient(layer): &FullyConnectedInputGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let Product { rows, depth, columns, .. } = layer.product(inputs)?;
    let product = Product { rows, depth: columns, columns: depth, transposed: [false; 2] };
    let epilogue = epilogue(&outputs[0]);
    multiply(product, &[inputs[2], inputs[1]], &mut outputs[0], &epilogue)
}

fn mat_mul(signature: &MatMul, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let epilogue = epilogue(&outputs[0]);
    multiply(signature.product(inputs)?, inputs, &mut outputs[0], &epilogue)
}

fn batch_mat_mul(
    signature: &BatchMatMul,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (batches, epilogue) = (signature.batches(inputs)?, epilogue(&outputs[0]));
    let (product, count) = (batches.product, batches.shape.iter().product());
    if batches.steps[1].iter().all(|&step| step == 0) && !product.transposed[0] {
        // With one `b` for all, the stack of `a` is one tall matrix.
        let tall = Product { rows: count * product.rows, ..product };
        return multiply(tall, inputs, &mut outputs[0], &epilogue);
    }
    let [a, b] = floats(inputs)?;
    let pair = |index| {
        let [left, right] = batches.operands(index);
        let Product { rows, depth, columns, .. } = product;
        operands(product, &a[left * rows * depth..], &b[right * depth * columns..])
    };
    gemm_batched(count, pair, outputs[0].data_mut()?, &epilogue);
    Ok(())
}

fn epilogue(output: &BufferMut) -> Epilogue<'static> {
    Epilogue { accumulate: output.mode() == Mode::Add, ..Epilogue::ASSIGN }
}

fn operands<'a>(product: Product, a: &'a [f32], b: &'a [f32]) -> (Matrix<'a>, Matrix<'a>) {
    let matrix = |data, rows, columns, transposed| {
        if transposed {
            Matrix::new(data, columns, rows).t()
        } else {
            Matrix::new(data, rows, columns)
        }
    };
    let Product { rows, depth, columns, transposed } = product;
    (matrix(a, rows, depth, transposed[0]), matrix(b, depth, columns, transposed[1]))
}

/// Multiplies the first two inputs.
fn multiply(
    product: Product,
    inputs: &[BufferArg],
    output: &mut BufferMut,
    epilogue: &Epilogue,
) -> Result<()> {
    if output.is_empty() {
        return Ok(());
    }
    let (a, b) = operands(product, inputs[0].data()?, inputs[1].data()?);
    let (y, columns) = (output.data_mut()?, product.columns);
    match packed(product, &inputs[1], b) {
        Some(packed) => gemm_packed(a, packed.0.data()?, packed.1, columns, y, columns, epilogue),
        None => gemm(a, b, y, columns, epilogue),
    }
    Ok(())
}

#[derive(Default)]
struct Packed(Tensor, Finiteness);

/// The packed copy that the right operand keeps, if it stays the same between calls and the copy
/// is worth its memory.
fn packed(product: Product, operand: &BufferArg, matrix: Matrix) -> Option<Arc<Packed>> {
    let Product { rows, depth, columns, transposed } = product;
    let (cache, len) =
        (operand.derived().filter(|_| rows.min(columns) > THIN)?, packed_len(depth, columns));
    let packed = cache.get_if_stable(
        2 * depth as u64 + u64::from(transposed[1]),
        |Packed(copy, finiteness)| {
            match copy.resized(&[len]) {
                Ok(copy) => {
                    pack(matrix, copy);
                    *finiteness = Finiteness::of(copy);
                }
                // Without memory for a copy, the product goes on unpacked.
                Err(_) => *copy = Tensor::default(),
            }
        },
    );
    packed.filter(|packed| packed.0.len() == len)
}
