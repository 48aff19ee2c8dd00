//! A stack of LSTM layers over whole sequences, with PyTorch's weights.

use anyhow::{Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use crate::floats::expect_floats;

register_signature! {
    /// `x, hidden, memory, weights... → y, hidden, memory`: what PyTorch's `nn.LSTM` computes.
    ///
    /// `x` is `[steps, examples, features]`, and the states are `[layers * directions, examples,
    /// size]`. Each direction of each layer has input weights and recurrent weights, and then
    /// perhaps the biases of both. Their rows are those of the input gate, the forget gate, the
    /// candidate and the output gate.
    InferenceLSTM = LstmStack::new, inputs: 5.., outputs: 3, keys: [
        ("num_layers", "How many layers there are. Default: 1."),
        ("has_biases", "Whether the biases are given. Default: true."),
        ("bidirectional", "Each layer also runs backward, which doubles its output."),
        ("batch_first", "The examples are the first dimension of `x` and `y`."),
    ];
}

pub struct LstmStack {
    pub layers: usize,
    pub directions: usize,
    pub is_batch_first: bool,
    has_biases: bool,
}

#[derive(Clone, Copy)]
pub struct StackSizes {
    pub steps: usize,
    pub examples: usize,
    pub size: usize,
}

impl LstmStack {
    fn new(config: &FuncConfig) -> Result<Self> {
        let layers = config.get_or("num_layers", 1)?;
        ensure!(layers > 0, "`num_layers` must be positive");
        Ok(Self {
            layers,
            directions: 1 + usize::from(config.get_or("bidirectional", false)?),
            is_batch_first: config.get_or("batch_first", false)?,
            has_biases: config.get_or("has_biases", true)?,
        })
    }

    fn inputs_per_cell(&self) -> usize {
        if self.has_biases { 4 } else { 2 }
    }

    /// The weights and biases of each direction of each layer.
    pub fn cells<'a, 'b>(
        &self,
        inputs: &'a [BufferArg<'b>],
    ) -> impl Iterator<Item = &'a [BufferArg<'b>]> + use<'a, 'b> {
        inputs[3..].chunks(self.inputs_per_cell())
    }

    pub fn sizes(&self, inputs: &[BufferArg]) -> Result<StackSizes> {
        let [first, second, _] = inputs[0].dims()?;
        let [steps, examples] = if self.is_batch_first { [second, first] } else { [first, second] };
        let [.., size] = inputs[1].dims::<3>()?;
        Ok(StackSizes { steps, examples, size })
    }
}

impl Signature for LstmStack {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let cells = self.layers.saturating_mul(self.directions);
        let expected = cells.saturating_mul(self.inputs_per_cell());
        let found = inputs.len() - 3;
        ensure!(found == expected, "expected {expected} weights and biases, found {found}");

        let StackSizes { examples, size, .. } = self.sizes(inputs)?;
        let [first, second, features] = inputs[0].dims()?;
        let width = size.saturating_mul(4);
        let joined = size.saturating_mul(self.directions);
        for (index, cell) in self.cells(inputs).enumerate() {
            let depth = if index < self.directions { features } else { joined };
            cell[0].expect_shape(&[width, depth])?;
            cell[1].expect_shape(&[width, size])?;
            cell[2..].iter().try_for_each(|bias| bias.expect_len(width))?;
        }
        outputs.set(0, DType::F32, &[first, second, joined]);
        for state in [1, 2] {
            inputs[state].expect_shape(&[cells, examples, size])?;
            outputs.set_like(state, &inputs[state]);
        }
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        let weights: usize = self.cells(inputs).map(|cell| cell[0].len() + cell[1].len()).sum();
        let rows: usize = inputs[0].shape().iter().take(2).product();
        (2 * weights as u64).saturating_mul(rows as u64)
    }
}
