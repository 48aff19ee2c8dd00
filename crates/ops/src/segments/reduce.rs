//! Combining the rows that have one segment id.
//!
//! The ids become lengths, for the kernel of `SparseLengthsSum` and its relatives. Unsorted ids first
//! put the lookups in order by a counting sort, so that each sum is still made in registers, by one
//! thread, and in the order of its rows.

use anyhow::{Result, ensure};
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::gradient::Role::{Input as Forward, Output, OutputGrad};
use doppio_net::gradient::{Backward, Gradient, calls};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Device, Tensor};
use smallvec::SmallVec;

use super::count::{count_ids, count_runs};
use crate::function_op::argument;
use crate::rows::{self, positions};

const COUNT: [(&str, &str); 1] =
    [("num_segments", "The number of rows of `y`. Default: just enough.")];

register_operator! {
    /// `x, ids → y`: the sum or mean of the rows that have each id. The ids ascend from 0 without gaps.
    SortedSegmentSum | SortedSegmentMean = Reduce::new, inputs: 2, pure: true, gradient: gradient;
    /// `x, weights, ids → y`: `SortedSegmentSum`, with a weight for each row.
    SortedSegmentWeightedSum = Reduce::new, inputs: 3, pure: true, gradient: gradient;
    /// `table, indices, ids → y`: `Gather`, and then the operator without `Sparse`.
    SparseSortedSegmentSum | SparseSortedSegmentMean = Reduce::new, inputs: 3, pure: true,
        gradient: gradient;
    /// `table, weights, indices, ids → y`: `Gather`, and then `SortedSegmentWeightedSum`.
    SparseSortedSegmentWeightedSum = Reduce::new, inputs: 4, pure: true, gradient: gradient;

    /// `x, ids → y`: the mean of the rows that have each id, or zero if none has.
    UnsortedSegmentMean = Reduce::new, inputs: 2, pure: true, gradient: gradient, args: COUNT;
    /// `x, weights, ids → y`: `UnsortedSegmentSum`, with a weight for each row.
    UnsortedSegmentWeightedSum = Reduce::new, inputs: 3, pure: true, gradient: gradient, args: COUNT;
    /// `table, indices, ids → y`: `Gather`, and then the operator without `Sparse`.
    SparseUnsortedSegmentSum | SparseUnsortedSegmentMean = Reduce::new, inputs: 3, pure: true,
        gradient: gradient, args: COUNT;
    /// `table, weights, indices, ids → y`: `Gather`, and then `UnsortedSegmentWeightedSum`.
    SparseUnsortedSegmentWeightedSum = Reduce::new, inputs: 4, pure: true, gradient: gradient,
        args: COUNT;

    /// `x, ids → y`: the sum, mean or maximum of the rows that have each id. The ids ascend from 0
    /// without gaps.
    SortedSegmentRangeSum | SortedSegmentRangeMean | SortedSegmentRangeMax = Reduce::new,
        inputs: 2, pure: true, gradient: range_gradient;
    /// `x, ids → y`: the logarithm of `SortedSegmentRangeSum`, or of the mean, of `exp(x)`.
    SortedSegmentRangeLogSumExp | SortedSegmentRangeLogMeanExp = log_of_exponentials,
        inputs: 2, pure: true, gradient: range_gradient;
}

/// What an operator's name says about it.
#[derive(Clone, Copy)]
struct Variant<'a> {
    is_indexed: bool,
    is_sorted: bool,
    /// The rest of the name, such as `Mean`.
    pooling: &'a str,
}

impl<'a> Variant<'a> {
    fn of(op_type: &'a str) -> Self {
        let (prefix, rest) = op_type.split_once("Segment").expect("it is in each name above");
        Self {
            is_indexed: prefix.starts_with("Sparse"),
            is_sorted: prefix.ends_with("Sorted"),
            pooling: rest.trim_start_matches("Range"),
        }
    }
}

struct Reduce {
    function: BoundFunction,
    is_indexed: bool,
    is_weighted: bool,
    lengths: Tensor,
    /// Present for unsorted ids.
    order: Option<Order>,
}

/// The lookups in the order of their segments.
#[derive(Default)]
struct Order {
    segments: Option<usize>,
    /// Where each segment's next lookup goes.
    next: Tensor,
    indices: Tensor,
    weights: Tensor,
}

impl Reduce {
    fn new(cx: &OpContext) -> Result<Self> {
        Self::of(cx, Variant::of(cx.def().r#type()))
    }

    fn of(cx: &OpContext, variant: Variant) -> Result<Self> {
        let Variant { is_indexed, is_sorted, pooling } = variant;
        let prefix = if is_indexed || !is_sorted { "Sparse" } else { "" };
        let name = format!("{prefix}Lengths{pooling}");
        let segments = usize::try_from(cx.arg_or(COUNT[0].0, -1i64)?).ok();
        Ok(Self {
            function: BoundFunction::new(&name, Device::Cpu, &FuncConfig::new())?,
            is_indexed,
            is_weighted: pooling == "WeightedSum",
            lengths: Tensor::default(),
            order: (!is_sorted).then(|| Order { segments, ..Order::default() }),
        })
    }
}

impl Operator for Reduce {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let last = io.input_count() - 1;
        let x = io.input(0)?;
        let ids = io.input(last)?;
        let [lookups] = ids.dims()?;
        let indices = self.is_indexed.then(|| io.input(last - 1)).transpose()?;
        let weights = self.is_weighted.then(|| io.input(1)).transpose()?;
        rows::expect_count(indices.unwrap_or(x), lookups)?;

        let mut arguments = SmallVec::<[BufferArg; 4]>::from_iter([argument(x)]);
        if let Some(order) = &mut self.order {
            let segments = order.segments.map_or_else(|| rows::implied_count(ids), Ok)?;
            count_ids(ids, segments, &mut self.lengths)?;
            order.sort(ids, self.lengths.data()?, x, indices, weights)?;
            arguments.extend(weights.map(|_| BufferArg::from(&order.weights)));
            arguments.push(BufferArg::from(&order.indices));
        } else {
            count_runs(ids, &mut self.lengths)?;
            arguments.extend(weights.into_iter().chain(indices).map(argument));
        }
        arguments.push(BufferArg::from(&self.lengths));
        self.function.calc_into(&arguments, &mut [io.output(0)])
    }
}

impl Order {
    fn sort(
        &mut self,
        ids: Input,
        lengths: &[i32],
        table: Input,
        indices: Option<Input>,
        weights: Option<Input>,
    ) -> Result<()> {
        let next = self.next.resized::<i32>(&[lengths.len()])?;
        let mut start = 0;
        for (next, len) in next.iter_mut().zip(lengths) {
            *next = start;
            start += len;
        }
        let sorted = self.indices.resized::<i64>(&[ids.len()])?;
        for (lookup, id) in ids.indices()?.iter().enumerate() {
            let place = &mut next[id as usize];
            sorted[*place as usize] = lookup as i64;
            *place += 1;
        }
        if let Some(weights) = weights {
            weights.expect_len(ids.len())?;
            let weights = weights.data::<f32>()?;
            rows::collect(&mut self.weights, sorted.iter().map(|&at| weights[at as usize]))?;
        }
        if let Some(indices) = indices {
            indices.dims::<1>()?;
            // Here an error can still name the blob.
            positions(indices, rows::count(table)?).map(drop)?;
            let indices = indices.indices()?;
            sorted.iter_mut().for_each(|at| *at = indices.at(*at as usize));
        }
        Ok(())
    }
}

/// Takes each segment's maximum out of the exponentials, so that they cannot overflow.
fn log_of_exponentials(cx: &OpContext) -> Result<impl Operator + use<>> {
    let variant = Variant::of(cx.def().r#type());
    let is_mean = variant.pooling == "LogMeanExp";
    let mut maxima = Reduce::of(cx, Variant { pooling: "Max", ..variant })?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        x.expect_dtype(&[DType::F32])?;
        maxima.run(io)?;
        let width = rows::width(&x).max(1);
        let mut rest = x.data::<f32>()?;
        let results = io.output(0).data_mut::<f32>()?.chunks_mut(width);
        for (y, &len) in results.zip(maxima.lengths.data::<i32>()?) {
            let own;
            (own, rest) = rest.split_at(len as usize * width);
            let divisor = if is_mean { len as f32 } else { 1.0 };
            for (column, y) in y.iter_mut().enumerate().filter(|(_, y)| y.is_finite()) {
                let sum: f32 = own[column..].iter().step_by(width).map(|x| (x - *y).exp()).sum();
                *y += (sum / divisor).ln();
            }
        }
        Ok(())
    })
}

fn range_gradient(backward: &mut Backward) -> Result<()> {
    calls([Forward(0), Output(0), OutputGrad(0), Forward(1)], [0])(backward.needs_value(0, &[0]))
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    ensure!(forward.get_arg("grad_on_weights")? != Some(true), "the weights have no gradient");
    let variant = Variant::of(forward.r#type());
    let op_type = format!("{}Gradient", forward.r#type().trim_start_matches("Sparse"));
    let last = forward.input.len() - 1;
    let mut inputs = Vec::from_iter((variant.pooling == "WeightedSum").then(|| backward.input(1)));
    inputs.extend([backward.output_grad(0)?, backward.input(last)]);
    if variant.is_indexed {
        let values = format!("{}_grad_values", backward.input(0));
        backward.call(&op_type, &inputs, &[&values]);
        let indices = backward.input(last - 1).to_owned();
        backward.set_input_grad(0, Gradient::Sparse { indices, values });
    } else {
        let dx = backward.input_grad(0);
        backward.call(&op_type, &inputs, &[dx]);
    }
    Ok(())
}
