//! A stack of LSTM layers.
//!
//! One product applies a direction's input weights to all steps at once. Each step then adds the
//! product of the hidden state. The packed weights stay with their tensors from run to run.

use std::sync::Arc;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::gemm::{Bias, Epilogue};
use doppio_kernels::recurrent::{LstmGates, PackedWeights, lstm};
use doppio_signatures::recurrent::{LstmStack, StackSizes};
use doppio_tensor::Tensor;

use super::gates;
use crate::arguments::{floats, floats_mut};

register_function!(LstmStack, Cpu, lstm_stack);

fn lstm_stack(stack: &LstmStack, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let sizes @ StackSizes { steps, examples, size } = stack.sizes(inputs)?;
    let [x, first_hidden, first_memory] = floats(inputs)?;
    let [y, hidden, memory] = floats_mut(outputs)?;
    hidden.copy_from_slice(first_hidden);
    memory.copy_from_slice(first_memory);
    if y.is_empty() {
        return Ok(());
    }
    let mut sums = Tensor::default();
    let sums = sums.resized(&[steps, examples, 4 * size])?;
    let mut below = Vec::new();
    let states = hidden.chunks_mut(examples * size).zip(memory.chunks_mut(examples * size));
    for (index, (cell, (hidden, memory))) in stack.cells(inputs).zip(states).enumerate() {
        let is_first_layer = index < stack.directions;
        let direction = index % stack.directions;
        if direction == 0 && !is_first_layer {
            y.clone_into(&mut below);
        }
        let mut bias = vec![0.0; 4 * size];
        for part in &cell[2..] {
            bias.iter_mut().zip(part.data::<f32>()?).for_each(|(sum, part)| *sum += part);
        }
        let with_bias = Epilogue { bias: Bias::Columns(&bias), ..Epilogue::ASSIGN };
        let x = if is_first_layer { x } else { &below };
        packed(&cell[0])?.apply(x, steps * examples, sums, 4 * size, &with_bias);
        let recurrent = packed(&cell[1])?;
        Direction { stack, sizes, direction, recurrent: &recurrent }.run(sums, hidden, memory, y);
    }
    Ok(())
}

fn packed(weights: &BufferArg) -> Result<Arc<PackedWeights>> {
    let shape = weights.dims()?;
    let values = weights.data()?;
    let fill = |packed: &mut PackedWeights| packed.pack(values, shape);
    Ok(match weights.derived() {
        Some(cache) => cache.get(0, fill),
        None => {
            let mut packed = PackedWeights::default();
            fill(&mut packed);
            Arc::new(packed)
        }
    })
}

/// One direction of one layer.
struct Direction<'a> {
    stack: &'a LstmStack,
    sizes: StackSizes,
    direction: usize,
    recurrent: &'a PackedWeights,
}

impl Direction<'_> {
    /// The rows of `sums` and `y` are in the order of those of `x`.
    fn run(&self, sums: &mut [f32], hidden: &mut [f32], memory: &mut [f32], y: &mut [f32]) {
        let StackSizes { steps, examples, size } = self.sizes;
        let width = 4 * size;
        let [per_step, per_example] =
            if self.stack.is_batch_first { [1, steps] } else { [examples, 1] };
        for count in 0..steps {
            let step = if self.direction == 0 { count } else { steps - 1 - count };
            let step_sums = &mut sums[step * per_step * width..];
            self.recurrent.apply(hidden, examples, step_sums, per_example * width, &Epilogue::ADD);
            let states = hidden.chunks_mut(size).zip(memory.chunks_mut(size));
            for (example, (hidden, memory)) in states.enumerate() {
                let row = step * per_step + example * per_example;
                let [input, forget, candidate, output] = gates(&sums[row * width..][..width]);
                lstm(LstmGates { input, forget, output, candidate }, 0.0, memory, hidden);
                let start = (row * self.stack.directions + self.direction) * size;
                y[start..][..size].copy_from_slice(hidden);
            }
        }
    }
}
