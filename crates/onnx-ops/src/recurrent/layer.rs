//! The loop over directions and steps that all recurrent layers share.

use super::cell::{Cell, Kind, State, Weights};
use super::real::Real;
use crate::prelude::*;
use crate::support::buffers::{collect, zeros};
use crate::support::sizes::{sequence_lengths, size_at};

/// `x, input weights, recurrent weights[, biases, lengths, hidden, memory, peepholes] → y, hidden[, memory]`,
/// with the steps as the first axis.
#[derive(Debug)]
pub(super) struct Recurrent {
    pub(super) kind: Kind,
    pub(super) cells: Vec<Cell>,
    pub(super) hidden: Option<usize>,
}

impl Routine for Recurrent {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Plain => "RNN",
            Kind::Gru { .. } => "GRU",
            Kind::Lstm { .. } => "LSTM",
        }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let dim = |input: usize, axis: usize| size_at(inputs[input], 3, axis);
        let state =
            [self.cells.len().into(), dim(0, 1), self.hidden.map_or_else(|| dim(2, 2), Dim::from)];
        let all = Fact::new(inputs[0].dtype, [dim(0, 0)].into_iter().chain(state.clone()));
        let last = Fact::new(inputs[0].dtype, state);
        vec![all, last.clone(), last]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        match inputs.tensor(0)?.dtype() {
            DType::F64 => self.compute::<f64>(inputs, outputs),
            _ => self.compute::<f32>(inputs, outputs),
        }
    }
}

/// An input of this shape, unless it is left out.
fn operand<'a, T: Real>(
    inputs: Inputs<'a>,
    index: usize,
    shape: &[usize],
) -> Result<Option<&'a [T]>> {
    let checked = |input: &'a Tensor| input.expect_shape(shape).and_then(|()| input.data());
    inputs.optional(index)?.map(checked).transpose().with_context(|| format!("input {index}"))
}

impl Recurrent {
    fn compute<T: Real>(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [steps, batch, features] = x.dims().context("input 0")?;
        let [.., size] = inputs.tensor(2)?.dims::<3>().context("input 2")?;
        ensure!(
            self.hidden.is_none_or(|hidden| hidden == size),
            "input 2 does not suit `hidden_size`"
        );
        let directions = self.cells.len();
        let width = self.kind.gates() * size;
        let state_shape = [directions, batch, size];
        let x = x.data::<T>().context("input 0")?;
        for (index, depth) in [(1, features), (2, size)] {
            operand::<T>(inputs, index, &[directions, width, depth])?
                .with_context(|| format!("input {index} is missing"))?;
        }
        let biases = operand::<T>(inputs, 3, &[directions, 2 * width])?;
        let initial =
            [operand::<T>(inputs, 5, &state_shape)?, operand::<T>(inputs, 6, &state_shape)?];
        let peepholes = operand::<T>(inputs, 7, &[directions, 3 * size])?;
        let lengths =
            inputs.optional(4)?.map(|_| sequence_lengths(inputs, 4, batch, steps)).transpose()?;
        let length = |example: usize| lengths.as_ref().map_or(steps, |lengths| lengths[example]);

        let (y, finals) = outputs.split_at_mut(1);
        let y = y[0].tensor_mut().resized::<T>(&[steps, directions, batch, size])?;
        y.fill(T::default());
        let finals = finals.iter_mut().map(|output| output.tensor_mut().resized::<T>(&state_shape));
        let mut finals = finals.collect::<Result<Vec<_>>>()?;
        let state_len = batch * size;
        if state_len == 0 {
            return Ok(());
        }
        let mut sums = Tensor::default();
        let sums = sums.resized::<T>(&[steps, batch, width])?;

        for (direction, cell) in self.cells.iter().enumerate() {
            let own = |all| part(all, directions, direction);
            let (bias, late_bias) = self.merged_bias(biases.map(own), size);
            let first = direction * width;
            let input_weights = T::matrix(inputs.tensor(1)?, first..first + width, features)?;
            T::add_product(x, steps * batch, &input_weights, Some(&bias), sums, width);
            let recurrent = |rows| T::matrix(inputs.tensor(2)?, rows, size);
            let plain_end = first + self.kind.plain_gates() * size;
            let candidate = Some(plain_end..first + width).filter(|rows| !rows.is_empty());
            let weights = Weights {
                hidden: size,
                recurrent: recurrent(first..plain_end)?,
                candidate: candidate.map(recurrent).transpose()?,
                late_bias: &late_bias,
                peepholes: peepholes.map(own),
            };
            let start = |initial: Option<_>| match initial.map(own) {
                Some(given) => collect(given.iter().copied()),
                None => zeros(state_len),
            };
            let mut state = State { hidden: start(initial[0])?, memory: start(initial[1])? };
            for count in 0..steps {
                let step = if cell.is_reverse { steps - 1 - count } else { count };
                let active = |example: usize| step < length(example);
                cell.step(
                    &weights,
                    &mut sums[step * batch * width..][..batch * width],
                    &mut state,
                    &active,
                );
                copy_rows(
                    &state.hidden,
                    size,
                    active,
                    &mut y[(step * directions + direction) * state_len..],
                );
            }
            for (last, state) in finals.iter_mut().zip([state.hidden, state.memory]) {
                // An example of no steps ends as zeros, as in ONNX Runtime.
                let last = &mut last[direction * state_len..][..state_len];
                last.fill(T::default());
                copy_rows(&state, size, |example| length(example) > 0, last);
            }
        }
        Ok(())
    }

    /// The sum of the input's and the recurrent bias, and the part of the latter that must stay apart.
    fn merged_bias<T: Real>(&self, biases: Option<&[T]>, size: usize) -> (Vec<T>, Vec<T>) {
        let width = self.kind.gates() * size;
        let mut merged = biases.map_or_else(|| vec![T::default(); 2 * width], <[T]>::to_vec);
        let mut recurrent = merged.split_off(width);
        let is_late = self.kind == Kind::Gru { resets_late: true };
        let late = recurrent.split_off(if is_late { width - size } else { width });
        merged.iter_mut().zip(recurrent).for_each(|(sum, bias)| *sum = *sum + bias);
        (merged, late)
    }
}

/// One of `count` equal parts.
fn part<T>(all: &[T], count: usize, index: usize) -> &[T] {
    let len = all.len() / count;
    &all[index * len..][..len]
}

fn copy_rows<T: Copy>(from: &[T], size: usize, is_wanted: impl Fn(usize) -> bool, to: &mut [T]) {
    let rows = from.chunks(size).zip(to.chunks_mut(size)).enumerate();
    rows.filter(|&(row, _)| is_wanted(row)).for_each(|(_, (from, to))| to.copy_from_slice(from));
}
