//! One step of a recurrent cell, from the sums of its gates.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use crate::floats::expect_vectors;

register_signature! {
    /// `hidden, memory, sums[, lengths], step → hidden, memory`: one step of long short-term memory.
    ///
    /// The states are `[1, examples, size]`. `sums` is four times as wide: those of the input,
    /// forget and output gates, and of the candidate.
    LSTMUnit = |config| Unit::new(config, Cell::Lstm), inputs: 4..=5, outputs: 2,
        keys: Unit::KEYS, keys: Unit::FORGET_BIAS;
    /// The inputs and outputs of `LSTMUnit`, and the outputs' gradients `→ dhidden, dmemory, dsums`.
    LSTMUnitGradient = |config| Unit::new(config, Cell::Lstm).map(UnitGradient),
        inputs: 8..=9, outputs: 3, keys: Unit::KEYS, keys: Unit::FORGET_BIAS;
    /// `hidden, sums[, lengths], step → hidden`: one step of a gated recurrent unit.
    ///
    /// The state is `[1, examples, size]`. `sums` is three times as wide: those of the reset gate,
    /// which is not read, of the update gate and of the candidate.
    GRUUnit = |config| Unit::new(config, Cell::Gru), inputs: 3..=4, keys: Unit::KEYS;
    /// The inputs and output of `GRUUnit`, and the output's gradient `→ dhidden, dsums`.
    GRUUnitGradient = |config| Unit::new(config, Cell::Gru).map(UnitGradient),
        inputs: 5..=6, outputs: 2, keys: Unit::KEYS;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Lstm,
    Gru,
}

impl Cell {
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    pub fn gates(self) -> usize {
        if self == Self::Lstm { 4 } else { 3 }
    }
}

pub struct Unit {
    pub cell: Cell,
    pub has_lengths: bool,
    pub drops_states: bool,
    pub forget_bias: f32,
}

pub struct UnitGradient(pub Unit);

impl Unit {
    pub const KEYS: [(&str, &str); 2] = [
        ("sequence_lengths", "Whether `lengths` is given. Default: true."),
        (
            "drop_states",
            "Past its length, an example's state is zero, instead of staying as it is.",
        ),
    ];
    pub const FORGET_BIAS: [(&str, &str); 1] =
        [("forget_bias", "What to add to the forget gate's sum. Default: 0.")];

    fn new(config: &FuncConfig, cell: Cell) -> Result<Self> {
        Ok(Self {
            cell,
            has_lengths: config.get_or("sequence_lengths", true)?,
            drops_states: config.get_or("drop_states", false)?,
            forget_bias: if cell == Cell::Lstm { config.get_or("forget_bias", 0.0)? } else { 0.0 },
        })
    }

    /// How many inputs the forward function has. The last is the step.
    pub fn input_count(&self) -> usize {
        self.cell.states() + 2 + usize::from(self.has_lengths)
    }

    /// The number of examples, and the size of each one's state.
    pub fn sizes(&self, inputs: &[BufferArg]) -> Result<[usize; 2]> {
        let state = &inputs[self.cell.states() - 1];
        let (&size, leading) =
            state.shape().split_last().ok_or_else(|| state.mismatch("[1, examples, size]"))?;
        Ok([leading.iter().product(), size])
    }

    /// Checks the forward inputs, and that `more` arrays like the states follow them.
    fn check(&self, inputs: &[BufferArg], more: usize) -> Result<()> {
        let count = self.input_count();
        ensure!(
            inputs.len() == count + more,
            "expected {} inputs, as `sequence_lengths` is {}; found {}",
            count + more,
            self.has_lengths,
            inputs.len()
        );
        let [examples, size] = self.sizes(inputs)?;
        let states = self.cell.states();
        expect_vectors(&inputs[..states], examples * size)?;
        expect_vectors(&inputs[count..], examples * size)?;

        let width = size.saturating_mul(self.cell.gates());
        let sums = &inputs[states];
        sums.expect_dtype(&[DType::F32])?;
        if sums.shape().last() != Some(&width) || sums.len() != examples.saturating_mul(width) {
            return Err(sums.mismatch(format_args!("shape [1, {examples}, {width}]")));
        }
        let integers = &inputs[states + 1..count];
        for (input, len) in integers.iter().rev().zip([1, examples]) {
            input.expect_dtype(&[DType::I32])?;
            input.expect_len(len)?;
        }
        Ok(())
    }
}

impl Signature for Unit {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        self.check(inputs, 0)?;
        let states = self.cell.states();
        (0..states).for_each(|output| outputs.set_like(output, &inputs[states - 1]));
        Ok(())
    }
}

impl Signature for UnitGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let states = self.0.cell.states();
        self.0.check(inputs, 2 * states)?;
        (0..=states).for_each(|index| outputs.set_like(index, &inputs[index]));
        Ok(())
    }
}
