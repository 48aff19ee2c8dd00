//! Between each example's list of ids with values, and a row with a column for each id.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use doppio_net::gradient::Role::{Input as Forward, OutputGrad};
use doppio_net::gradient::calls;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Shape};

use crate::lengths::Lengths;
use crate::rows::{self, clear, copy_rows, positions};

const MASK: (&str, &str) = ("mask", "The id of each column.");

register_operator! {
    /// `lengths, indices, values, like? → dense`: a matrix with a row for each segment, which has
    /// its `float32` values in the columns that its indices number.
    BatchSparseToDense = to_dense, inputs: 3..=4, pure: true, args: [
        ("dense_last_dim", "The number of columns, unless the matrix `like` has it."),
        ("default_value", "The other elements. Default: 0."),
    ], gradient: |backward| {
        backward.call_by_roles("BatchDenseToSparse", &[Forward(0), Forward(1), OutputGrad(0)], &[2])
    };
    /// `lengths, indices, dense → values`: the reverse of `BatchSparseToDense`.
    BatchDenseToSparse = |_| Ok(to_sparse), inputs: 3, pure: true, gradient: |backward| {
        let inputs = [backward.input(0), backward.input(1), backward.output_grad(0)?, backward.input(2)];
        let ddense = backward.input_grad(2);
        backward.call_without_args("BatchSparseToDense", &inputs, &[ddense]);
        Ok(())
    };
    /// `ids, values, default, lengths? → dense, present?`: for each id of `mask`, the last value that
    /// has it, or else `default`. With `lengths` there is such a row for each segment.
    SparseToDenseMask = select, inputs: 3..=4, outputs: 1..=2, pure: true,
        gradient: calls([Forward(0), OutputGrad(0), Forward(3)], [1]), args: [
            MASK,
            ("max_skipped_indices", "Fails at so many segments of one run with a negative id. Default: 50."),
            ("return_presence_mask", "Has no effect: a second output asks for the mask."),
        ];
    /// `ids, ddense, lengths? → dvalues` of `SparseToDenseMask`.
    SparseToDenseMaskGradient = select_gradient, inputs: 2..=3, pure: true, args: [MASK];
}

/// The position in the matrix of each index.
fn cells(lengths: Lengths, indices: Input, columns: usize) -> Result<impl Iterator<Item = usize>> {
    indices.dims::<1>()?;
    let rows = lengths.iter().enumerate().flat_map(|(row, len)| std::iter::repeat_n(row, len));
    Ok(rows.zip(positions(indices, columns)?).map(move |(row, column)| row * columns + column))
}

fn to_dense(cx: &OpContext) -> Result<impl Operator + use<>> {
    let fixed = usize::try_from(cx.arg_or("dense_last_dim", -1i64)?).ok();
    let default: f32 = cx.arg_or("default_value", 0.0)?;
    Ok(move |io: &mut Io| {
        let [lengths, indices, values] = io.inputs()?;
        let lengths = Lengths::splitting(lengths, indices)?;
        values.expect_shape(indices.shape())?;
        let like = io.optional_input(3)?.map(|like| like.dims::<2>()).transpose()?;
        let columns = like.map(|[_, columns]| columns).or(fixed);
        let columns = columns.context("argument `dense_last_dim` is missing")?;
        ensure!(fixed.is_none_or(|fixed| fixed == columns), "`dense_last_dim` is not {columns}");
        let pairs = cells(lengths, indices, columns)?.zip(values.data::<f32>()?);
        let dense = io.output(0).resized::<f32>(&[lengths.count(), columns])?;
        dense.fill(default);
        pairs.for_each(|(cell, &value)| dense[cell] = value);
        Ok(())
    })
}

fn to_sparse(io: &mut Io) -> Result<()> {
    let [lengths, indices, dense] = io.inputs()?;
    let lengths = Lengths::splitting(lengths, indices)?;
    let [_, columns] = dense.dims()?;
    rows::expect_count(dense, lengths.count())?;
    let dense = dense.data::<f32>()?;
    let cells = cells(lengths, indices, columns)?;
    let values = io.output(0).resized::<f32>(indices.shape())?;
    values.iter_mut().zip(cells).for_each(|(value, cell)| *value = dense[cell]);
    Ok(())
}

/// The column of each id.
struct Mask(HashMap<i64, usize>);

impl Mask {
    fn new(cx: &OpContext) -> Result<Self> {
        let ids: Vec<i64> = cx.required_arg(MASK.0)?;
        let columns = HashMap::from_iter(ids.iter().copied().zip(0..));
        ensure!(
            !ids.is_empty() && columns.len() == ids.len() && ids.iter().all(|&id| id >= 0),
            "argument `mask`: expected some distinct ids, none of which is negative"
        );
        Ok(Self(columns))
    }

    /// The leading dimensions of the dense tensor, and the ids of each of its rows.
    fn layout<'a>(
        &self,
        ids: Input,
        lengths: Option<Input<'a>>,
    ) -> Result<(Shape, impl Iterator<Item = Range<usize>> + use<'a>)> {
        let [len] = ids.dims()?;
        let lengths = lengths.map(|lengths| Lengths::splitting(lengths, ids)).transpose()?;
        let leading = lengths.map(Lengths::count).into_iter().chain([self.0.len()]).collect();
        let whole = lengths.is_none().then_some(0..len);
        Ok((leading, lengths.into_iter().flat_map(Lengths::ranges).chain(whole)))
    }
}

fn select(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mask = Mask::new(cx)?;
    let max_skipped: usize = cx.arg_or("max_skipped_indices", 50)?;
    let mut sources = Vec::new();
    Ok(move |io: &mut Io| {
        let [ids, values, default] = io.inputs()?;
        let (leading, segments) = mask.layout(ids, io.optional_input(3)?)?;
        rows::expect_count(values, ids.len())?;
        default.expect_dtype(&[values.dtype()])?;
        default.expect_shape(&values.shape()[1..])?;
        let numbers = ids.indices()?;
        clear(io.output(0), values.dtype(), &leading, default.shape())?;
        if io.output_count() > 1 {
            clear(io.output(1), DType::Bool, &leading, &[])?;
        }
        let mut skipped = 0;
        for (row, own) in segments.enumerate() {
            let is_invalid = own.clone().any(|at| numbers.at(at) < 0);
            skipped += usize::from(is_invalid);
            let too_many = || ids.error(anyhow!("{skipped} segments have a negative id"));
            ensure!(!is_invalid || skipped < max_skipped, too_many());
            sources.clear();
            sources.resize(mask.0.len(), None);
            for at in own {
                mask.0
                    .get(&numbers.at(at))
                    .into_iter()
                    .for_each(|&column| sources[column] = Some(at));
            }
            let first = row * sources.len();
            let dense = io.output(0);
            for (cell, source) in (first..).zip(&sources) {
                let source = source.map_or((default.tensor(), 0), |at| (values.tensor(), at));
                copy_rows((dense, cell), source, 1, default.len())?;
            }
            if io.output_count() > 1 {
                let present = io.output(1).data_mut::<bool>()?[first..].iter_mut();
                present.zip(&sources).for_each(|(present, source)| *present = source.is_some());
            }
        }
        Ok(())
    })
}

fn select_gradient(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mask = Mask::new(cx)?;
    let mut is_taken = vec![false; mask.0.len()];
    Ok(move |io: &mut Io| {
        let [ids, ddense] = io.inputs()?;
        let (leading, segments) = mask.layout(ids, io.optional_input(2)?)?;
        let Some(value_shape) = ddense.shape().strip_prefix(&leading[..]) else {
            return Err(ddense.mismatch(format_args!("a shape that starts {leading:?}")));
        };
        let numbers = ids.indices()?;
        let dvalues = io.output(0);
        clear(dvalues, ddense.dtype(), &[ids.len()], value_shape)?;
        for (row, own) in segments.enumerate() {
            is_taken.fill(false);
            for at in own.rev() {
                if let Some(&column) = mask.0.get(&numbers.at(at))
                    && !std::mem::replace(&mut is_taken[column], true)
                {
                    let cell = row * is_taken.len() + column;
                    copy_rows((dvalues, at), (&ddense, cell), 1, value_shape.iter().product())?;
                }
            }
        }
        Ok(())
    })
}
