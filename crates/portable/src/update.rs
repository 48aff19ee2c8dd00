//! Steps that update a parameter and its state, whole or in the rows that indices number.
//!
//! An [`Update`] lists what its inputs are, and the checks follow from that list. The leading inputs
//! are state: each has an output of its own, which starts as a copy unless it is the same blob.

use std::ops::Range;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, OutputSpecs, Signature, register_function};
use doppio_signatures::floats::{INDEX_TYPES, expect_elements, rows_and_width};
use doppio_tensor::DType;

use crate::arguments::positions;

register_function!(Update, Cpu, Update::compute, in_place: true);

/// What an input is. The first one is the parameter, which gives the sizes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operand {
    /// A `float32` for each element of the parameter.
    Each,
    /// A `float16` for each.
    Halves,
    /// Two `float32` for each.
    Pairs,
    /// One number for each row.
    PerRow(DType),
    /// So many `float32`.
    Floats(usize),
    /// The rows to update, in order.
    Indices,
    /// A row for each index, or else one `float32` for each element.
    Gradient,
    /// The finished iterations.
    Iteration,
    /// Anything, as it is not read.
    Unused,
}

/// A row to update. Without indices the whole parameter is one.
pub(crate) struct Row {
    pub(crate) index: usize,
    /// Its elements in the parameter.
    pub(crate) state: Range<usize>,
    /// Its elements in the gradient.
    pub(crate) gradient: Range<usize>,
}

impl Row {
    /// The position of each element in the parameter, and in the gradient.
    pub(crate) fn elements(self) -> impl Iterator<Item = (usize, usize)> {
        self.state.zip(self.gradient)
    }
}

pub(crate) type Rows<'a> = &'a mut dyn Iterator<Item = Row>;
type Step = dyn Fn(Rows, &[BufferArg], &mut [BufferMut]) -> Result<()> + Send;

pub(crate) struct Update {
    operands: Vec<Operand>,
    /// How many of the inputs are state.
    state: usize,
    /// For each output after the state, the input that has its type and shape.
    reports: &'static [usize],
    step: Box<Step>,
}

impl Update {
    /// The inputs are `state` and then `others`. `step` must read the state from its outputs.
    pub(crate) fn new(
        state: &[Operand],
        others: &[Operand],
        step: impl Fn(Rows, &[BufferArg], &mut [BufferMut]) -> Result<()> + Send + 'static,
    ) -> Self {
        let operands = [state, others].concat();
        Self { operands, state: state.len(), reports: &[], step: Box::new(step) }
    }

    /// Adds optional outputs, each like the input with this number.
    pub(crate) fn reporting(self, reports: &'static [usize]) -> Self {
        Self { reports, ..self }
    }

    fn indices<'a, 'b>(&self, inputs: &'a [BufferArg<'b>]) -> Option<&'a BufferArg<'b>> {
        inputs.get(self.operands.iter().position(|&operand| operand == Operand::Indices)?)
    }

    fn compute(&self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        for (input, output) in inputs[..self.state].iter().zip(&mut *outputs) {
            if input.held_by().is_none() {
                output.bytes_mut()?.copy_from_slice(input.bytes()?);
            }
        }
        let Some(indices) = self.indices(inputs) else {
            let all = 0..inputs[0].len();
            let row = Row { index: 0, state: all.clone(), gradient: all };
            return (self.step)(&mut std::iter::once(row), inputs, outputs);
        };
        let [rows, width] = rows_and_width(&inputs[0])?;
        let elements = |row| row * width..(row + 1) * width;
        let mut rows = positions(indices, rows)?.enumerate().map(|(position, index)| Row {
            index,
            state: elements(index),
            gradient: elements(position),
        });
        (self.step)(&mut rows, inputs, outputs)
    }
}

impl Signature for Update {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let len = inputs[0].len();
        let (updates, [rows, width]) = match self.indices(inputs) {
            Some(indices) => (indices.len(), rows_and_width(&inputs[0])?),
            None => (1, [1, len]),
        };
        for (&operand, input) in self.operands.iter().zip(inputs) {
            let expect = |dtype, len| expect_elements(input, dtype, len);
            match operand {
                Operand::Each => expect(DType::F32, len),
                Operand::Halves => expect(DType::F16, len),
                Operand::Pairs => expect(DType::F32, len.saturating_mul(2)),
                Operand::PerRow(dtype) => expect(dtype, rows),
                Operand::Floats(count) => expect(DType::F32, count),
                Operand::Indices => input.expect_dtype(INDEX_TYPES),
                Operand::Gradient => expect(DType::F32, updates.saturating_mul(width)),
                Operand::Iteration => expect(DType::I64, 1),
                Operand::Unused => Ok(()),
            }?;
        }
        for (output, like) in (0..self.state).chain(self.reports.iter().copied()).enumerate() {
            outputs.set_like(output, &inputs[like]);
        }
        Ok(())
    }
}

/// The pairs of an update with so many inputs of state, which may work in place.
pub(crate) fn state_pairs(count: usize) -> Vec<(usize, usize)> {
    (0..count).map(|index| (index, index)).collect()
}

/// The number of the step that follows the iterations in `finished`.
pub(crate) fn step_number(finished: &BufferArg) -> Result<i64> {
    Ok(finished.data::<i64>()?[0].saturating_add(1))
}

/// A running average that keeps the share `kept` of its past.
pub(crate) fn average(kept: f32, past: &mut f32, latest: f32) -> f32 {
    *past = kept * *past + (1.0 - kept) * latest;
    *past
}
