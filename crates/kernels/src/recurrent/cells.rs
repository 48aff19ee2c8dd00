//! The cells of long short-term memory (Hochreiter and Schmidhuber, 1997, with a forget gate) and of
//! the gated recurrent unit (Cho et al., 2014), for one example.
//!
//! Each takes its gates' sums before their activations, and makes one pass over them. A backward
//! kernel computes the activations again, which costs less than to store them. They run on the
//! calling thread, and panic if a slice is shorter than the state.

use doppio_simd::{Floats, Simd, dispatch};

use crate::elementwise::math::{sigmoid, tanh};

/// Something for each gate of an LSTM. Every format has its own order for them.
#[derive(Clone, Copy, Debug)]
pub struct LstmGates<T> {
    /// How much of the candidate enters the memory.
    pub input: T,
    /// How much of the old memory stays.
    pub forget: T,
    /// How much of the memory shows in the hidden state.
    pub output: T,
    /// What may enter the memory.
    pub candidate: T,
}

impl<T> From<[T; 4]> for LstmGates<T> {
    /// Takes them in the order of the fields.
    #[inline]
    fn from([input, forget, output, candidate]: [T; 4]) -> Self {
        Self { input, forget, output, candidate }
    }
}

/// The activations of one vector of each gate.
#[inline(always)]
fn activate<S: Simd>(
    s: S,
    sums: &LstmGates<&[f32]>,
    forget_bias: f32,
    lanes: std::ops::Range<usize>,
) -> LstmGates<S::F32> {
    LstmGates {
        input: sigmoid(s, s.load_partial(&sums.input[lanes.clone()])),
        forget: sigmoid(s, s.load_partial(&sums.forget[lanes.clone()]) + s.splat(forget_bias)),
        output: sigmoid(s, s.load_partial(&sums.output[lanes.clone()])),
        candidate: tanh(s, s.load_partial(&sums.candidate[lanes])),
    }
}

/// Where each vector of a state starts and ends.
#[inline(always)]
fn vectors<S: Simd>(_: S, len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(S::LANES).map(move |start| (start, len.min(start + S::LANES)))
}

/// Advances the `memory` of an LSTM by one step, and sets the `hidden` state.
pub fn lstm(sums: LstmGates<&[f32]>, forget_bias: f32, memory: &mut [f32], hidden: &mut [f32]) {
    dispatch!(|s| {
        for (start, end) in vectors(s, memory.len()) {
            let gates = activate(s, &sums, forget_bias, start..end);
            let old = s.load_partial(&memory[start..end]);
            let new = gates.forget.mul_add(old, gates.input * gates.candidate);
            new.store_partial(&mut memory[start..end]);
            (gates.output * tanh(s, new)).store_partial(&mut hidden[start..end]);
        }
    });
}

/// Takes `memory_grad` back through one step of [`lstm`], from the `new` memory to the `old`, and
/// sets the gradients of the sums.
pub fn lstm_backward(
    sums: LstmGates<&[f32]>,
    forget_bias: f32,
    [old, new]: [&[f32]; 2],
    hidden_grad: &[f32],
    memory_grad: &mut [f32],
    sum_grads: LstmGates<&mut [f32]>,
) {
    dispatch!(|s| {
        let one = s.splat(1.0);
        for (start, end) in vectors(s, memory_grad.len()) {
            let LstmGates { input, forget, output, candidate } =
                activate(s, &sums, forget_bias, start..end);
            let shown = tanh(s, s.load_partial(&new[start..end]));
            let output_grad = s.load_partial(&hidden_grad[start..end]) * output;
            let grad =
                s.load_partial(&memory_grad[start..end]) + output_grad * (one - shown * shown);
            (grad * forget).store_partial(&mut memory_grad[start..end]);
            (grad * candidate * input * (one - input))
                .store_partial(&mut sum_grads.input[start..end]);
            (grad * s.load_partial(&old[start..end]) * forget * (one - forget))
                .store_partial(&mut sum_grads.forget[start..end]);
            (output_grad * shown * (one - output)).store_partial(&mut sum_grads.output[start..end]);
            (grad * input * (one - candidate * candidate))
                .store_partial(&mut sum_grads.candidate[start..end]);
        }
    });
}

/// Advances the `hidden` state of a GRU by one step. The reset gate is already in the candidate's sum.
pub fn gru(update_sum: &[f32], candidate_sum: &[f32], hidden: &mut [f32]) {
    dispatch!(|s| {
        for (start, end) in vectors(s, hidden.len()) {
            let update = sigmoid(s, s.load_partial(&update_sum[start..end]));
            let candidate = tanh(s, s.load_partial(&candidate_sum[start..end]));
            let old = s.load_partial(&hidden[start..end]);
            update.mul_add(old - candidate, candidate).store_partial(&mut hidden[start..end]);
        }
    });
}

/// Takes `hidden_grad` back through one step of [`gru`] to the `old` state, and sets the gradients
/// of the sums.
pub fn gru_backward(
    [update_sum, candidate_sum]: [&[f32]; 2],
    old: &[f32],
    hidden_grad: &mut [f32],
    [update_grad, candidate_grad]: [&mut [f32]; 2],
) {
    dispatch!(|s| {
        let one = s.splat(1.0);
        for (start, end) in vectors(s, hidden_grad.len()) {
            let update = sigmoid(s, s.load_partial(&update_sum[start..end]));
            let candidate = tanh(s, s.load_partial(&candidate_sum[start..end]));
            let grad = s.load_partial(&hidden_grad[start..end]);
            let replaced = grad * (one - update);
            (grad * update).store_partial(&mut hidden_grad[start..end]);
            (replaced * update * (s.load_partial(&old[start..end]) - candidate))
                .store_partial(&mut update_grad[start..end]);
            (replaced * (one - candidate * candidate))
                .store_partial(&mut candidate_grad[start..end]);
        }
    });
}
