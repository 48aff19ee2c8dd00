//! Writing and adding rows by index. Every index is checked before anything changes.

use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, Role, calls, identity};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Element, Shape, Tensor, with_dtype};

use super::positions;
use crate::register_function_operator;
use crate::rows::{self, clear, implied_count};

register_operator! {
    /// `x, indices, rows → x`: overwrites rows of `x`, in place. Of repeated indices the last wins.
    ScatterAssign = |_| Ok(scatter_assign), inputs: 3, must_be_in_place: |input, _| input == 0;
    /// `x, indices, row → x`: overwrites rows of a matrix with one row, in place. It resets
    /// parameters, so the gradient passes through whole.
    CopyRowsToTensor = |_| Ok(copy_one_row), inputs: 3, must_be_in_place: |input, _| input == 0,
        gradient: identity;
    /// `x, indices, updates → y`: `x` with each update written at its own position, except that its
    /// index gives the position along one axis.
    Scatter = scatter_elements, inputs: 3, pure: true, in_place: [(0, 0)],
        args: [("axis", "That axis. Default: 1.")];
    /// `x, weight, indices, (rows, weight)... → x`: scales the indexed rows of `x`, in place, and adds
    /// weighted rows to them. Both steps happen once for each repetition of an index.
    ScatterWeightedSum = scatter_weighted_sum, inputs: 3.., must_be_in_place: |input, _| input == 0;
    /// `indices, rows, like? → y`: adds each row to the indexed row of a tensor of zeros.
    ///
    /// `y` has as many rows as `like`, or else just enough.
    SparseToDense = sparse_to_dense, inputs: 2..=3, pure: true, gradient: sparse_to_dense_gradient,
        args: [("output_first_dim", "The number of rows of `y`, instead of `like`.")];
    /// `rows, segment_ids → y`: sums the rows that have each id.
    UnsortedSegmentSum = unsorted_segment_sum, inputs: 2, pure: true,
        gradient: calls([Role::OutputGrad(0), Role::Input(1)], [0]),
        args: [("num_segments", "The number of rows of `y`. Default: just enough.")];
}

register_function_operator! {
    /// `dy, segment_ids → dx` of `UnsortedSegmentSum`.
    UnsortedSegmentSumGradient = Gather, supplies: ["axis", "wrap_indices", "match_outer"];
}

/// The number of rows, and the elements in each.
fn as_matrix(x: Input) -> Result<(usize, usize)> {
    Ok((rows::count(x)?, rows::width(&x)))
}

fn expect_rows(rows: Input, dtype: DType, count: usize, width: usize) -> Result<()> {
    rows.expect_dtype(&[dtype])?;
    if count.checked_mul(width) == Some(rows.len()) {
        return Ok(());
    }
    Err(rows.mismatch(format_args!("{count} rows of {width} elements")))
}

/// Calls `update` on each element of the indexed rows of `y`, with its counterpart in `rows`.
fn scatter<T: Element + Copy>(
    y: &mut Tensor,
    indices: impl Iterator<Item = usize>,
    rows: Input,
    width: usize,
    update: impl Fn(T, T) -> T,
) -> Result<()> {
    let y = y.data_mut::<T>()?;
    for (row, index) in rows.data::<T>()?.chunks_exact(width.max(1)).zip(indices) {
        y[index * width..].iter_mut().zip(row).for_each(|(y, &x)| *y = update(*y, x));
    }
    Ok(())
}

fn scatter_assign(io: &mut Io) -> Result<()> {
    let x = io.peek(0)?;
    let indices = io.input(1)?;
    let rows = io.input(2)?;
    let (len, width) = as_matrix(x)?;
    expect_rows(rows, x.dtype(), indices.len(), width)?;
    let indices = positions(indices, len)?;
    let x = io.update(0, 0)?;
    indices
        .enumerate()
        .try_for_each(|(row, to)| x.copy_range(to * width, &rows, row * width, width))
}

fn copy_one_row(io: &mut Io) -> Result<()> {
    let x = io.peek(0)?;
    let row = io.input(2)?;
    let [len, width] = x.dims()?;
    row.expect_dtype(&[x.dtype()])?;
    row.expect_shape(&[width])?;
    let mut indices = positions(io.input(1)?, len)?;
    let x = io.update(0, 0)?;
    indices.try_for_each(|to| x.copy_range(to * width, &row, 0, width))
}

fn scatter_elements(cx: &OpContext) -> Result<impl Operator + use<>> {
    let axis = cx.arg_or("axis", 1)?;
    Ok(move |io: &mut Io| {
        let x = io.peek(0)?;
        let indices = io.input(1)?;
        let updates = io.input(2)?;
        let axis = x.axis(axis)?;
        let shape = Shape::from_slice(x.shape());
        let sizes = indices.shape();
        let fits = |other: usize| other == axis || sizes[other] <= shape[other];
        if sizes.len() != shape.len() || !(0..shape.len()).all(fits) {
            return Err(indices.mismatch(format_args!("a shape within {shape:?}")));
        }
        updates.expect_dtype(&[x.dtype()])?;
        updates.expect_shape(sizes)?;
        let indices = positions(indices, shape[axis])?;
        let y = io.update(0, 0)?;
        for (from, index) in indices.enumerate() {
            let mut rest = from;
            let mut stride = 1;
            let mut to = 0;
            for other in (0..shape.len()).rev() {
                to += stride * if other == axis { index } else { rest % sizes[other] };
                rest /= sizes[other];
                stride *= shape[other];
            }
            y.copy_range(to, &updates, from, 1)?;
        }
        Ok(())
    })
}

fn scatter_weighted_sum(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.inputs().len() % 2 == 1, "each tensor of rows needs a weight after it");
    Ok(|io: &mut Io| {
        let x = io.peek(0)?;
        let own_weight = io.input(1)?.item::<f32>()?;
        let indices = io.input(2)?;
        let (len, width) = as_matrix(x)?;
        let dtype = x.dtype();
        x.expect_dtype(&[DType::F32, DType::F64])?;
        if x.is_empty() {
            return Ok(());
        }
        let mut terms = smallvec::SmallVec::<[_; 4]>::new();
        for input in (3..io.input_count()).step_by(2) {
            let rows = io.input(input)?;
            expect_rows(rows, dtype, indices.len(), width)?;
            terms.push((rows, io.input(input + 1)?.item::<f32>()?));
        }
        let indices = positions(indices, len)?;
        let x = io.update(0, 0)?;
        with_dtype!(dtype, T in [f32, f64] => {
            let values = x.data_mut::<T>()?;
            for index in indices.clone().filter(|_| own_weight != 1.0) {
                values[index * width..][..width].iter_mut().for_each(|x| *x *= own_weight as T);
            }
            terms.into_iter().try_for_each(|(rows, weight)| {
                scatter(x, indices.clone(), rows, width, |x: T, term| x + weight as T * term)
            })
        })
    })
}

fn sparse_to_dense(cx: &OpContext) -> Result<impl Operator + use<>> {
    let fixed = usize::try_from(cx.arg_or("output_first_dim", 0i64)?).ok().filter(|&len| len > 0);
    ensure!(
        fixed.is_none() || cx.inputs().len() == 2,
        "give the number of rows once: as `output_first_dim` or by a third input"
    );
    Ok(move |io: &mut Io| {
        let like = io.optional_input(2)?.map(as_matrix).transpose()?;
        sum_rows(io.input(0)?, io.input(1)?, like.map(|(len, _)| len).or(fixed), io.output(0))
    })
}

fn sparse_to_dense_gradient(backward: &mut Backward) -> Result<()> {
    backward.call_by_roles("Gather", &[Role::OutputGrad(0), Role::Input(0)], &[1])
}

fn unsorted_segment_sum(cx: &OpContext) -> Result<impl Operator + use<>> {
    let len = usize::try_from(cx.arg_or("num_segments", -1i64)?).ok();
    Ok(move |io: &mut Io| sum_rows(io.input(1)?, io.input(0)?, len, io.output(0)))
}

fn sum_rows(indices: Input, rows: Input, len: Option<usize>, y: &mut Tensor) -> Result<()> {
    let Some(row) = rows.shape().strip_prefix(indices.shape()) else {
        return Err(rows.mismatch(format_args!("a shape that starts {:?}", indices.shape())));
    };
    let len = len.map_or_else(|| implied_count(indices), Ok)?;
    let indices = positions(indices, len)?;
    let width = row.iter().product();
    rows.expect_dtype(&[DType::F32, DType::F64, DType::I32, DType::I64])?;
    clear(y, rows.dtype(), &[len], row)?;
    match rows.dtype() {
        DType::I32 => scatter(y, indices, rows, width, i32::wrapping_add),
        DType::I64 => scatter(y, indices, rows, width, i64::wrapping_add),
        float => {
            with_dtype!(float, T in [f32, f64] => scatter(y, indices, rows, width, |y: T, x| y + x))
        }
    }
}
