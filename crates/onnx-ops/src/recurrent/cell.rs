//! One step of each kind of recurrent layer, for a whole batch.

use doppio_kernels::recurrent::{LstmGates, gru, lstm};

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

    /// How many gates' sums take the hidden state as it is. A GRU's candidate involves the reset.
    pub(super) fn plain_gates(self) -> usize {
        if matches!(self, Self::Gru { .. }) { 2 } else { self.gates() }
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
pub(super) struct Weights<'a, T: Real> {
    pub(super) hidden: usize,
    /// The recurrent weights of the plain gates.
    pub(super) recurrent: T::Matrix<'a>,
    /// Those of a GRU's candidate.
    pub(super) candidate: Option<T::Matrix<'a>>,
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
        let examples = state.hidden.len() / size;
        T::add_product(&state.hidden, examples, &weights.recurrent, None, sums, width);
        if let Some(candidate) = &weights.candidate {
            self.add_candidate(weights, candidate, sums, state);
        }
        let is_usual = weights.peepholes.is_none() && self.is_usual();
        let states = state.hidden.chunks_mut(size).zip(state.memory.chunks_mut(size));
        let examples = sums.chunks_mut(width).zip(states).enumerate();
        for (_, (sums, (hidden, memory))) in examples.filter(|&(example, _)| active(example)) {
            if is_usual && self.step_tuned(sums, hidden, memory).is_some() {
                continue;
            }
            match self.kind {
                Kind::Plain => {
                    self.gate(0, sums);
                    hidden.copy_from_slice(sums);
                }
                Kind::Gru { .. } => {
                    let (update, candidate) = sums.split_at_mut(2 * size);
                    self.gate(0, &mut update[..size]);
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

    fn is_usual(&self) -> bool {
        self.clip.is_infinite() && self.activations == self.kind.default_activations()
    }

    /// The step for one example in a single pass, if a kernel has it.
    fn step_tuned<T: Real>(
        &self,
        sums: &mut [T],
        hidden: &mut [T],
        memory: &mut [T],
    ) -> Option<()> {
        let sums = &*T::as_floats(sums)?;
        let hidden = T::as_floats(hidden)?;
        let size = hidden.len();
        let gate = |index: usize| &sums[index * size..][..size];
        match self.kind {
            Kind::Gru { .. } => gru(gate(0), gate(2), hidden),
            Kind::Lstm { couples_gates: false } => {
                let [input, output, forget, candidate] = std::array::from_fn(gate);
                let gates = LstmGates { input, forget, output, candidate };
                lstm(gates, 0.0, T::as_floats(memory)?, hidden);
            }
            Kind::Plain | Kind::Lstm { couples_gates: true } => return None,
        }
        Some(())
    }

    /// Works out a GRU's reset gate, and completes the sum of its candidate.
    fn add_candidate<T: Real>(
        &self,
        weights: &Weights<T>,
        matrix: &T::Matrix<'_>,
        sums: &mut [T],
        State { hidden, memory }: &mut State<T>,
    ) {
        let size = weights.hidden;
        let width = 3 * size;
        let examples = hidden.len() / size;
        sums.chunks_mut(width).for_each(|sums| self.gate(0, &mut sums[size..2 * size]));
        if self.kind == (Kind::Gru { resets_late: true }) {
            T::add_product(hidden, examples, matrix, Some(weights.late_bias), memory, size);
            for (sums, recurrent) in sums.chunks_mut(width).zip(memory.chunks(size)) {
                let (reset, candidate) = sums[size..].split_at_mut(size);
                add_products(candidate, reset, recurrent);
            }
        } else {
            memory.copy_from_slice(hidden);
            for (sums, hidden) in sums.chunks(width).zip(memory.chunks_mut(size)) {
                multiply(hidden, &sums[size..]);
            }
            T::add_product(memory, examples, matrix, None, &mut sums[2 * size..], width);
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
