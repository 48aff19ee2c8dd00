//! Matrix products of bytes, with NumPy's broadcasting.

use doppio_function_registry::BufferArg;
use doppio_kernels::gemm::int8::{RhsShape, tile_shape};
use doppio_signatures::elementwise::Broadcast;
use doppio_threads::parallel_chunks;

use super::bytes::{BLOCK_ROWS, Codes, MIN_TASK_PRODUCTS, multiply_block, packed_parts};
use crate::prelude::*;
use crate::support::elementwise::broadcast_fact;
use crate::support::sizes::{shaped, size_dims, sizes};

register_operator! {
    MatMulInteger = |node| {
        let operands = [node.input(0)?, node.input(1)?];
        integer_product(node, operands, [node.optional_input(2), node.optional_input(3)])
    }, inputs: 2..=4;
}

/// The product of two operands less their zero points, in 32-bit integers.
pub(super) fn integer_product(
    node: &mut Node,
    [a, b]: [Value; 2],
    zero_points: [Option<Value>; 2],
) -> Result<Value> {
    let [a_zero, b_zero] = zero_points.map(|given| given.unwrap_or_else(|| node.absent()));
    let packed = node.run(PackIntegerMatrix, &[b, b_zero]);
    let sizes = node.op("Shape", &[b])?;
    Ok(node.run(MatMulInteger, &[a, a_zero, packed, sizes]))
}

/// The batch of a right operand, and the size of each matrix. A vector is one column.
fn split_right(shape: &[usize]) -> Result<(&[usize], RhsShape)> {
    match *shape {
        [] => bail!("a scalar is no matrix"),
        [k] => Ok((&[], RhsShape { k, n: 1 })),
        [ref batch @ .., k, n] => Ok((batch, RhsShape { k, n })),
    }
}

/// `b[, zero points] → packed`. There may be a zero point for each column.
#[derive(Debug)]
struct PackIntegerMatrix;

impl Routine for PackIntegerMatrix {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(DType::I32)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let (batch, shape) = split_right(inputs.tensor(0)?.shape())?;
        let count = batch.iter().product();
        let RhsShape { k, n } = shape;
        let b = Codes::new(inputs, &[n, count * n])?;
        for (matrix, packed) in packed_parts(&mut outputs[0], count, shape)?.enumerate() {
            let columns = Vec::from_iter((0..n).map(|column| b.centering(matrix * n + column)));
            let bytes = &b.bytes[matrix * k * n..];
            shape.pack(packed, |row, column| columns[column](bytes[row * n + column]));
        }
        Ok(())
    }
}

/// `a, zero points, packed b, the shape of b → y`. There may be a zero point for each row.
#[derive(Debug)]
pub(super) struct MatMulInteger;

impl MatMulInteger {
    fn dims(a: &Fact, b_sizes: &Fact) -> Option<Vec<Dim>> {
        let a = a.ranked()?;
        let b = size_dims(b_sizes)?;
        let (a_batch, a_matrix) = a.split_at(a.len().saturating_sub(2));
        let (b_batch, b_matrix) = b.split_at(b.len().saturating_sub(2));
        let [a_batch, b_batch] = [a_batch, b_batch].map(|dims| Fact::new(None, dims.to_vec()));
        let batch = broadcast_fact(&a_batch, &b_batch);
        Some([batch.ranked()?, a_matrix.split_last()?.1, b_matrix.get(1..)?].concat())
    }
}

/// Multiplies the rows of `a` from `first_row` on, as many as fill `y`.
fn multiply(a: &Codes, first_row: usize, shape: RhsShape, packed: &[i32], y: &mut [i32]) {
    let RhsShape { k, n } = shape;
    let mr = tile_shape().mr;
    parallel_chunks(y, mr * n, MIN_TASK_PRODUCTS.div_ceil(mr * n * k.max(1)), |strip, y| {
        for (block, y) in y.chunks_mut(BLOCK_ROWS * n).enumerate() {
            let first = first_row + strip * mr + block * BLOCK_ROWS;
            let fill = |row: usize, to: &mut [i16]| {
                let center = a.centering(first + row);
                to.iter_mut()
                    .zip(&a.bytes[(first + row) * k..])
                    .for_each(|(to, &byte)| *to = center(byte));
            };
            multiply_block(shape, packed, y.len() / n, fill, |row, sums| {
                y[row * n..][..n].copy_from_slice(sums)
            });
        }
    });
}

impl Routine for MatMulInteger {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![shaped(DType::I32, Self::dims(inputs[0], inputs[3]))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let a = inputs.tensor(0)?;
        let b_shape = sizes(inputs, 3)?;
        let (b_batch, shape) = split_right(&b_shape)?;
        let refusal = || format!("cannot multiply {a} by a matrix of {b_shape:?}");
        let (&k, a_rows) = a.shape().split_last().with_context(refusal)?;
        ensure!(k == shape.k, refusal());
        let (a_batch, rows) = a_rows.split_at(a_rows.len().saturating_sub(1));
        let m = rows.iter().product();
        let [a_spec, b_spec] =
            [a_batch, b_batch].map(|batch| BufferArg::shape_only(DType::I32, batch));
        let batch = Broadcast::NumPy.layout(&*a_spec?, &*b_spec?).with_context(refusal)?;
        let columns = b_shape.get(b_batch.len() + 1);
        let y_shape = Shape::from_iter(batch.shape.iter().chain(rows).chain(columns).copied());

        let a = Codes::new(inputs, &[m, a_rows.iter().product()])?;
        let packed = inputs.tensor(2)?.data::<i32>()?;
        let y = outputs[0].tensor_mut().resized::<i32>(&y_shape)?;
        if y.is_empty() {
            return Ok(());
        } else if b_batch.iter().all(|&size| size == 1) {
            multiply(&a, 0, shape, packed, y);
            return Ok(());
        }
        let len = m * shape.n;
        let [a_step, b_step] = [0, 1].map(|side| usize::from(!batch.repeats_in_run(side)));
        batch.for_each_run(0..y.len() / len, |run, [a_first, b_first]| {
            for (index, y) in y[run.start * len..run.end * len].chunks_mut(len).enumerate() {
                let packed = &packed[(b_first + index * b_step) * shape.packed_len()..];
                multiply(&a, (a_first + index * a_step) * m, shape, packed, y);
            }
        });
        Ok(())
    }
}
