//! The cells of long short-term memory (Hochreiter and Schmidhuber, 1997, with a forget gate) and of
//! the gated recurrent unit (Cho et al., 2014), for one example.
//!
//! Each takes its gates' sums before their activations, and makes one pass over them. A backward
//! kernel computes the activations again, which costs less than to store them. They run on the
//! calling thread, and panic if a slice is shorter than the state.

use doppio_simd::{Floats, Simd, Span, dispatch, for_vectors};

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
    at: Span<S>,
) -> LstmGates<S::F32> {
    LstmGates {
        input: sigmoid(s, at.load(sums.input)),
        forget: sigmoid(s, at.load(sums.forget) + s.splat(forget_bias)),
        output: sigmoid(s, at.load(sums.output)),
        candidate: tanh(s, at.load(sums.candidate)),
    }
}

/// Advances the `memory` of an LSTM by one step, and sets the `hidden` state.
pub fn lstm(sums: LstmGates<&[f32]>, forget_bias: f32, memory: &mut [f32], hidden: &mut [f32]) {
    dispatch!(|s| {
        for_vectors!(s, memory.len(), |at| {
            let gates = activate(s, &sums, forget_bias, at);
            let old = at.load(memory);
            let new = gates.forget.mul_add(old, gates.input * gates.candidate);
            at.store(new, memory);
            at.store(gates.output * tanh(s, new), hidden);
        });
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
        for_vectors!(s, memory_grad.len(), |at| {
            let LstmGates { input, forget, output, candidate } =
                activate(s, &sums, forget_bias, at);
            let shown = tanh(s, at.load(new));
            let output_grad = at.load(hidden_grad) * output;
            let grad = at.load(memory_grad) + output_grad * (one - shown * shown);
            at.store(grad * forget, memory_grad);
            at.store(grad * candidate * input * (one - input), sum_grads.input);
            at.store(grad * at.load(old) * forget * (one - forget), sum_grads.forget);
            at.store(output_grad * shown * (one - output), sum_grads.output);
            at.store(grad * input * (one - candidate * candidate), sum_grads.candidate);
        });
    });
}

/// Advances the `hidden` state of a GRU by one step. The reset gate is already in the candidate's sum.
pub fn gru(update_sum: &[f32], candidate_sum: &[f32], hidden: &mut [f32]) {
    dispatch!(|s| {
        for_vectors!(s, hidden.len(), |at| {
            let update = sigmoid(s, at.load(update_sum));
            let candidate = tanh(s, at.load(candidate_sum));
            let old = at.load(hidden);
            at.store(update.mul_add(old - candidate, candidate), hidden);
        });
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
        for_vectors!(s, hidden_grad.len(), |at| {
            let update = sigmoid(s, at.load(update_sum));
            let candidate = tanh(s, at.load(candidate_sum));
            let grad = at.load(hidden_grad);
            let replaced = grad * (one - update);
            at.store(grad * update, hidden_grad);
            at.store(replaced * update * (at.load(old) - candidate), update_grad);
            at.store(replaced * (one - candidate * candidate), candidate_grad);
        });
    });
}
