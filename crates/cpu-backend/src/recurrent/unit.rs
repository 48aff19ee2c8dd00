//! One step of a recurrent cell.
//!
//! Each example's new state, or its gradient, starts as what it would be past the example's length.
//! If the example is still running, a kernel then updates it in place.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::recurrent::{gru, gru_backward, lstm, lstm_backward};
use doppio_kernels::threads::{min_task_rows, parallel_chunks_of};
use doppio_signatures::recurrent::{Unit, UnitGradient};

use super::{gates, gates_mut};
use crate::arguments::{floats, floats_mut};

register_function!(Unit, Cpu, lstm_unit, only: ["LSTMUnit"]);
register_function!(UnitGradient, Cpu, lstm_unit_gradient, only: ["LSTMUnitGradient"]);
register_function!(Unit, Cpu, gru_unit, only: ["GRUUnit"]);
register_function!(UnitGradient, Cpu, gru_unit_gradient, only: ["GRUUnitGradient"]);

/// An element of a state costs about as much as this many of light work.
const COST: usize = 16;

/// The examples of one call.
struct Batch<'a> {
    size: usize,
    lengths: Option<&'a [i32]>,
    step: i32,
    drops_states: bool,
}

impl<'a> Batch<'a> {
    fn new(unit: &Unit, inputs: &[BufferArg<'a>]) -> Result<Self> {
        let last = unit.input_count() - 1;
        Ok(Self {
            size: unit.sizes(inputs)?[1],
            lengths: unit.has_lengths.then(|| inputs[last - 1].data()).transpose()?,
            step: inputs[last].data()?[0],
            drops_states: unit.drops_states,
        })
    }

    fn is_running(&self, example: usize) -> bool {
        self.lengths.is_none_or(|lengths| self.step < lengths[example])
    }

    /// An example's part of an array that is `width` times as wide as a state.
    fn row<'b>(&self, all: &'b [f32], width: usize, example: usize) -> &'b [f32] {
        &all[example * width * self.size..][..width * self.size]
    }

    /// Hands an example's state on, unless the example has ended and drops it.
    fn carry(&self, all: &[f32], example: usize, to: &mut [f32]) {
        if self.drops_states && !self.is_running(example) {
            to.fill(0.0);
        } else {
            to.copy_from_slice(self.row(all, 1, example));
        }
    }

    /// Calls `task` with each example and its rows of `outputs`, which have these `widths`.
    fn for_each<const N: usize>(
        &self,
        outputs: [&mut [f32]; N],
        widths: [usize; N],
        task: impl Fn(usize, [&mut [f32]; N]) + Sync,
    ) {
        let row_lens = widths.map(|width| width * self.size);
        parallel_chunks_of(
            outputs,
            row_lens,
            min_task_rows(COST * self.size),
            |first, mut rest| {
                for example in first..first + rest[0].len() / row_lens[0] {
                    let row =
                        |i: usize| rest[i].split_off_mut(..row_lens[i]).expect("rows are whole");
                    task(example, std::array::from_fn(row));
                }
            },
        );
    }
}

fn lstm_unit(unit: &Unit, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let batch = Batch::new(unit, inputs)?;
    let [old_hidden, old_memory, sums] = floats(inputs)?;
    batch.for_each(floats_mut(outputs)?, [1, 1], |example, [hidden, memory]| {
        batch.carry(old_memory, example, memory);
        if batch.is_running(example) {
            lstm(gates(batch.row(sums, 4, example)).into(), unit.forget_bias, memory, hidden);
        } else {
            batch.carry(old_hidden, example, hidden);
        }
    });
    Ok(())
}

fn lstm_unit_gradient(
    UnitGradient(unit): &UnitGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let batch = Batch::new(unit, inputs)?;
    let [_, old_memory, sums] = floats(inputs)?;
    let [_, memory, hidden_grad, memory_grad] = floats(&inputs[unit.input_count()..])?;
    let grads = floats_mut(outputs)?;
    batch.for_each(grads, [1, 1, 4], |example, [old_hidden_grad, old_memory_grad, sum_grads]| {
        batch.carry(memory_grad, example, old_memory_grad);
        if batch.is_running(example) {
            // The old hidden state counts only through the sums.
            old_hidden_grad.fill(0.0);
            lstm_backward(
                gates(batch.row(sums, 4, example)).into(),
                unit.forget_bias,
                [old_memory, memory].map(|all| batch.row(all, 1, example)),
                batch.row(hidden_grad, 1, example),
                old_memory_grad,
                gates_mut(sum_grads).into(),
            );
        } else {
            batch.carry(hidden_grad, example, old_hidden_grad);
            sum_grads.fill(0.0);
        }
    });
    Ok(())
}

fn gru_unit(unit: &Unit, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let batch = Batch::new(unit, inputs)?;
    let [old, sums] = floats(inputs)?;
    batch.for_each(floats_mut(outputs)?, [1], |example, [hidden]| {
        batch.carry(old, example, hidden);
        if batch.is_running(example) {
            let [_, update, candidate] = gates(batch.row(sums, 3, example));
            gru(update, candidate, hidden);
        }
    });
    Ok(())
}

fn gru_unit_gradient(
    UnitGradient(unit): &UnitGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let batch = Batch::new(unit, inputs)?;
    let [old, sums] = floats(inputs)?;
    let [_, hidden_grad] = floats(&inputs[unit.input_count()..])?;
    batch.for_each(floats_mut(outputs)?, [1, 3], |example, [old_grad, sum_grads]| {
        batch.carry(hidden_grad, example, old_grad);
        sum_grads.fill(0.0);
        if batch.is_running(example) {
            let [_, update, candidate] = gates(batch.row(sums, 3, example));
            let [_, update_grad, candidate_grad] = gates_mut(sum_grads);
            let old = batch.row(old, 1, example);
            gru_backward([update, candidate], old, old_grad, [update_grad, candidate_grad]);
        }
    });
    Ok(())
}
