//! Finding the largest and smallest elements along an axis. Of equal ones the first wins.

use std::cmp::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use doppio_net::gradient::Role::{Input as X, Output, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Shape, with_dtype};

use super::count;

const AXIS: (&str, &str) = ("axis", "The axis. Default: the last.");
const ARG_ARGS: [(&str, &str); 2] =
    [AXIS, ("keepdims", "The axis stays, with size 1. Default: 1.")];

register_operator! {
    /// The `int64` index of the largest element along an axis.
    ArgMax = |cx| arg_extreme(cx, Ordering::Greater), pure: true, args: ARG_ARGS;
    /// The `int64` index of the smallest element along an axis.
    ArgMin = |cx| arg_extreme(cx, Ordering::Less), pure: true, args: ARG_ARGS;
    /// `x, k? → values, indices, flat_indices?`: the `k` largest elements along an axis, descending.
    ///
    /// Where the axis has fewer, the rest are 0 with index -1. NaN counts as the largest.
    TopK = top_k, inputs: 1..=2, outputs: 2..=3, pure: true,
        gradient: calls([OutputGrad(0), Output(1), X(0)], [0]),
        args: [("k", "How many to keep, unless that is an input."), AXIS];
    /// `dy, indices, x → dx` of `TopK`.
    TopKGradient = top_k_gradient, inputs: 3, pure: true, args: [AXIS];
}

/// The lines of `len` elements along one axis, where the later axes have `inner` elements.
#[derive(Clone, Copy)]
struct Lines {
    len: usize,
    inner: usize,
}

impl Lines {
    fn along(axis: usize, shape: &[usize]) -> Self {
        Self { len: shape[axis], inner: shape[axis + 1..].iter().product() }
    }

    /// The flat positions of the elements of a line.
    fn positions(self, line: usize) -> impl Iterator<Item = usize> {
        let first = self.position(line, 0);
        (0..self.len).map(move |index| first + index * self.inner)
    }

    fn position(self, line: usize, index: usize) -> usize {
        (line / self.inner * self.len + index) * self.inner + line % self.inner
    }
}

fn with_len(x: Input, axis: usize, len: usize) -> Shape {
    let mut shape = Shape::from_slice(x.shape());
    shape[axis] = len;
    shape
}

fn arg_extreme(cx: &OpContext, wanted: Ordering) -> Result<impl Operator + use<>> {
    let axis = cx.arg_or("axis", -1)?;
    let keep = cx.arg_or("keepdims", true)?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        let axis = x.axis(axis)?;
        let lines = Lines::along(axis, x.shape());
        let mut shape = with_len(x, axis, 1);
        if !keep {
            shape.remove(axis);
        }
        x.expect_dtype(&[DType::F32, DType::F64, DType::I32, DType::I64])?;
        with_dtype!(x.dtype(), T in [f32, f64, i32, i64] => {
            let x = x.data::<T>()?;
            let y = io.output(0).resized::<i64>(&shape)?;
            for (line, y) in y.iter_mut().enumerate() {
                let elements = lines.positions(line).map(|at| x[at]).zip(0..);
                let best = match wanted {
                    Ordering::Less => elements.reduce(|a, b| if b.0 < a.0 { b } else { a }),
                    _ => elements.reduce(|a, b| if b.0 > a.0 { b } else { a }),
                };
                *y = best.map_or(0, |(_, index)| index);
            }
            Ok(())
        })
    })
}

fn top_k(cx: &OpContext) -> Result<impl Operator + use<>> {
    let fixed = cx.arg::<i64>("k")?;
    let axis = cx.arg_or("axis", -1)?;
    let mut best = Vec::new();
    Ok(move |io: &mut Io| {
        let k = match io.optional_input(1)? {
            Some(k) => count(k)?,
            None => fixed.context("argument `k` is missing")?.try_into().unwrap_or(0),
        };
        ensure!(k > 0, "`k` must be at least 1");
        let x = io.input(0)?;
        let axis = x.axis(axis)?;
        let shape = with_len(x, axis, k);
        let from = Lines::along(axis, x.shape());
        let x = x.data::<f32>()?;
        let to = Lines { len: k, ..from };

        let [values, indices] = io.outputs();
        let values = values.resized::<f32>(&shape)?;
        let indices = indices.resized::<i64>(&shape)?;
        let len = values.len();
        for line in 0..len / k {
            select_largest(from.positions(line).map(|at| x[at]), k, &mut best);
            let found = best.iter().map(|&(value, index)| (value, index as i64));
            for (at, pair) in to.positions(line).zip(found.chain(std::iter::repeat((0.0, -1)))) {
                (values[at], indices[at]) = pair;
            }
        }

        if io.output_count() > 2 {
            let [_, indices, flat] = io.outputs();
            let indices = indices.data::<i64>()?;
            let flat = flat.resized::<i64>(&[len])?;
            for (line, at) in
                (0..len / k).flat_map(|line| to.positions(line).map(move |at| (line, at)))
            {
                flat[at] =
                    indices[at].try_into().map_or(-1, |index| from.position(line, index) as i64);
            }
        }
        Ok(())
    })
}

/// Leaves the `k` largest elements in `best`, descending, with their indices.
///
/// Candidates gather until there are twice as many as needed. The worse half then goes, and what is
/// left sets a bar that most later elements fail with one comparison.
pub(super) fn select_largest(
    elements: impl Iterator<Item = f32>,
    k: usize,
    best: &mut Vec<(f32, usize)>,
) {
    let order = |a: &(f32, usize), b: &(f32, usize)| {
        let by_value = b.0.partial_cmp(&a.0).unwrap_or_else(|| b.0.is_nan().cmp(&a.0.is_nan()));
        by_value.then(a.1.cmp(&b.1))
    };
    best.clear();
    let mut bar = f32::NAN;
    for (index, value) in elements.enumerate() {
        if value <= bar {
            continue;
        }
        best.push((value, index));
        if best.len() / 2 == k {
            bar = best.select_nth_unstable_by(k - 1, order).1.0;
            best.truncate(k);
        }
    }
    best.sort_unstable_by(order);
    best.truncate(k);
}

fn top_k_gradient(cx: &OpContext) -> Result<impl Operator + use<>> {
    let axis = cx.arg_or("axis", -1)?;
    Ok(move |io: &mut Io| {
        let [dy, indices, x] = io.inputs()?;
        let k = dy.shape()[dy.axis(axis)?];
        let axis = x.axis(axis)?;
        dy.expect_shape(&with_len(x, axis, k))?;
        indices.expect_shape(dy.shape())?;
        let from = Lines::along(axis, x.shape());
        let to = Lines::along(axis, dy.shape());
        let dy = dy.data::<f32>()?;
        let picked = indices.indices()?;
        let dx = io.output(0).resized::<f32>(x.shape())?;
        dx.fill(0.0);
        for line in 0..dy.len() / k.max(1) {
            for at in to.positions(line) {
                // A negative index pads a line that was shorter than `k`.
                let Ok(index) = usize::try_from(picked.at(at)) else { continue };
                let len = from.len;
                ensure!(
                    index < len,
                    indices.error(anyhow!("index {index} is out of range for an axis of {len}"))
                );
                dx[from.position(line, index)] = dy[at];
            }
        }
        Ok(())
    })
}
