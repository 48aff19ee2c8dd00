//! One step of each kind of recurrent layer, for a whole batch.

use super::activation::Activation;
use super::real::{Real, map};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Plain,
    /// Its gates are update, reset and candidate. A late reset comes after the recurrent weights.
    Gru {
        resets_late: bool,
    },
    /// Its gates are input, output, forget and candidate. Coupled ones forget as much as they take in.
    Lstm {
        couples_gates: bool,
    },
}

impl Kind {
    pub(super) fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The hidden state, and for an LSTM its memory.
    pub(super) fn states(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }

    pub(super) fn default_activations(self) -> &'static [Activation] {
        match self {
            Self::Plain => &[Activation::Tanh],
            Self::Gru { .. } => &[Activation::Sigmoid, Activation::Tanh],
            Self::Lstm { .. } => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
        }
    }
}

/// One direction of a layer.
#[derive(Debug)]
pub(super) struct Cell {
    pub(super) kind: Kind,
    pub(super) is_reverse: bool,
    pub(super) activations: Vec<Activation>,
    /// The limit on the magnitude of a gate's sum.
    pub(super) clip: f64,
}

/// What a direction needs in each step.
pub(super) struct Weights<'a, T> {
    pub(super) hidden: usize,
    /// `[gates * hidden, hidden]`.
    pub(super) recurrent: &'a [T],
    /// The candidate's recurrent bias, which a late reset scales. All others are in the sums already.
    pub(super) late_bias: &'a [T],
    /// Those of an LSTM's first three gates.
    pub(super) peepholes: Option<&'a [T]>,
}

/// Each has a row for each example.
pub(super) struct State<T> {
    pub(super) hidden: Vec<T>,
    /// An LSTM's memory, and room for a GRU's reset state.
    pub(super) memory: Vec<T>,
}

impl Cell {
    /// Advances the examples that are `active`. `sums` has their gates' sums over the input and bias.
    pub(super) fn step<T: Real>(
        &self,
        weights: &Weights<T>,
        sums: &mut [T],
        state: &mut State<T>,
        active: &dyn Fn(usize) -> bool,
    ) {
        let size = weights.hidden;
        let width = self.kind.gates() * size;
        match self.kind {
            Kind::Gru { resets_late } => self.add_gated(resets_late, weights, sums, state),
            _ => T::add_product(&state.hidden, weights.recurrent, size, sums, width),
        }
        let states = state.hidden.chunks_mut(size).zip(state.memory.chunks_mut(size));
        let examples = sums.chunks_mut(width).zip(states).enumerate();
        for (_, (sums, (hidden, memory))) in examples.filter(|&(example, _)| active(example)) {
            match self.kind {
                Kind::Plain => {
                    self.gate(0, sums);
                    hidden.copy_from_slice(sums);
                }
                Kind::Gru { .. } => {
                    let (update, candidate) = sums.split_at_mut(2 * size);
                    self.gate(1, candidate);
                    for ((hidden, &update), &candidate) in
                        hidden.iter_mut().zip(&*update).zip(&*candidate)
                    {
                        *hidden = candidate + update * (*hidden - candidate);
                    }
                }
                Kind::Lstm { couples_gates } => {
                    self.remember(couples_gates, weights.peepholes, sums, hidden, memory)
                }
            }
        }
    }

    fn gate<T: Real>(&self, activation: usize, sums: &mut [T]) {
        if self.clip.is_finite() {
            map(sums, |sum| sum.clamp(-self.clip, self.clip));
        }
        T::activate(self.activations[activation], sums);
    }

    /// Works out a GRU's first two gates, and completes the sum of its candidate.
    fn add_gated<T: Real>(
        &self,
        resets_late: bool,
        weights: &Weights<T>,
        sums: &mut [T],
        state: &mut State<T>,
    ) {
        let size = weights.hidden;
        let width = 3 * size;
        let (gate_weights, candidate_weights) = weights.recurrent.split_at(2 * size * size);
        T::add_product(&state.hidden, gate_weights, size, sums, width);
        sums.chunks_mut(width).for_each(|sums| self.gate(0, &mut sums[..2 * size]));
        if resets_late {
            state.memory.chunks_mut(size).for_each(|row| row.copy_from_slice(weights.late_bias));
            T::add_product(&state.hidden, candidate_weights, size, &mut state.memory, size);
            for (sums, recurrent) in sums.chunks_mut(width).zip(state.memory.chunks(size)) {
                let (reset, candidate) = sums[size..].split_at_mut(size);
                add_products(candidate, reset, recurrent);
            }
        } else {
            state.memory.copy_from_slice(&state.hidden);
            for (sums, hidden) in sums.chunks(width).zip(state.memory.chunks_mut(size)) {
                multiply(hidden, &sums[size..]);
            }
            T::add_product(&state.memory, candidate_weights, size, &mut sums[2 * size..], width);
        }
    }

    /// The step of an LSTM for one example.
    fn remember<T: Real>(
        &self,
        couples_gates: bool,
        peepholes: Option<&[T]>,
        sums: &mut [T],
        hidden: &mut [T],
        memory: &mut [T],
    ) {
        let size = hidden.len();
        let (input, rest) = sums.split_at_mut(size);
        let (output, rest) = rest.split_at_mut(size);
        let (forget, candidate) = rest.split_at_mut(size);
        let open = |gate: usize, sums: &mut [T], memory: &[T]| {
            if let Some(peepholes) = peepholes {
                add_products(sums, &peepholes[gate * size..], memory);
            }
            self.gate(0, sums);
        };
        open(0, input, memory);
        if couples_gates {
            forget.copy_from_slice(input);
            map(forget, |input| 1.0 - input);
        } else {
            open(2, forget, memory);
        }
        self.gate(1, candidate);
        multiply(memory, forget);
        add_products(memory, input, candidate);
        open(1, output, memory);
        hidden.copy_from_slice(memory);
        T::activate(self.activations[2], hidden);
        multiply(hidden, output);
    }
}

fn multiply<T: Real>(values: &mut [T], factors: &[T]) {
    values.iter_mut().zip(factors).for_each(|(value, &factor)| *value = *value * factor);
}

fn add_products<T: Real>(sums: &mut [T], a: &[T], b: &[T]) {
    sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (&a, &b))| *sum = *sum + a * b);
}
