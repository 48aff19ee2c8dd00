//! One signature for every optimizer, which differ in their method and the order of their operands.

use Operand::*;
use anyhow::{Context, Result};
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::Method;
use crate::floats::{INDEX_TYPES, expect_elements, rows_and_width};

const MOMENTUM_PAIRS: [(usize, usize); 3] = [(0, 0), (1, 1), (3, 2)];
const FIRST_TWO: [(usize, usize); 2] = [(0, 0), (1, 1)];
const FIRST_THREE: [(usize, usize); 3] = [(0, 0), (1, 1), (2, 2)];

register_signature! {
    /// `g, m, rate → step, m`: `m = momentum m + rate g`, which is also the step.
    MomentumSGD = |config| Ok(Optimizer::momentum(Method::momentum(config)?)),
        inputs: 3, outputs: 2, keys: Method::MOMENTUM_KEYS, pure: false, in_place: FIRST_TWO;
    /// `g, m, rate, w → step, m, w`: `MomentumSGD`, with the step subtracted from the parameter `w`.
    MomentumSGDUpdate = |config| Ok(Optimizer::momentum(Method::momentum(config)?)),
        inputs: 4, outputs: 3, keys: Method::MOMENTUM_KEYS, pure: false, in_place: MOMENTUM_PAIRS;
    /// `g, m, rate, w, indices → step, m, w`: `MomentumSGDUpdate` of the rows that `indices`
    /// number, in order. `g` has a row for each index.
    SparseMomentumSGDUpdate = |config| Ok(Optimizer::momentum(Method::momentum(config)?)),
        inputs: 5, outputs: 3, keys: Method::MOMENTUM_KEYS, pure: false, in_place: MOMENTUM_PAIRS;
    /// `w, m, g, rate → w, m[, effective rate, step]`: `m = decay m + g²`, and
    /// `w += rate g / (√m + epsilon)`.
    Adagrad =
        |config| Ok(Optimizer::adagrad(Method::adagrad(config)?, &[Parameter, First, Gradient, Rate])),
        inputs: 4, outputs: 2..=4, keys: Method::ADAGRAD_KEYS, pure: false, in_place: FIRST_TWO;
    /// `w, m, indices, g, rate → w, m`: `Adagrad` of the rows that `indices` number, in order.
    SparseAdagrad = |config| Ok(Optimizer::adagrad(Method::adagrad(config)?, SPARSE_ONE_MOMENT)),
        inputs: 5, outputs: 2, keys: Method::ADAGRAD_KEYS, pure: false, in_place: FIRST_TWO;
    /// `w, m, indices, g, rate[, counts] → w, m`: `SparseAdagrad` with one moment for each row,
    /// which grows by the mean of that row's `g²`.
    RowWiseSparseAdagrad =
        |config| Ok(Optimizer::adagrad(Method::row_wise_adagrad(config)?, SPARSE_ONE_MOMENT)),
        inputs: 5..=6, outputs: 2, keys: Method::ROW_WISE_ADAGRAD_KEYS,
        pure: false, in_place: FIRST_TWO;
    /// `w, m, v, g, rate, iteration → w, m, v[, step]`: `m` and `v` average `g` and `g²`. The step
    /// is `m / (√v + epsilon)`, corrected for their start at zero, and `w += rate step`.
    Adam = |config| Ok(Optimizer::two_moments(Method::adam(config)?, TWO_MOMENTS)),
        inputs: 6, outputs: 3..=4, keys: Method::ADAM_KEYS, pure: false, in_place: FIRST_THREE;
    /// `w, m, v, indices, g, rate, iteration → w, m, v[, step]`: `Adam` of the rows that `indices`
    /// number, in order.
    SparseAdam = |config| Ok(Optimizer::two_moments(Method::adam(config)?, SPARSE_TWO_MOMENTS)),
        inputs: 7, outputs: 3..=4, keys: Method::ADAM_KEYS, pure: false, in_place: FIRST_THREE;
    /// `w, m, v, g, rate → w, m, v`: `m` averages `g²`, and `v` the squares of the step, which is
    /// `g √(v + epsilon) / √(m + epsilon)`; `w += rate step`.
    Adadelta = |config| Ok(Optimizer::two_moments(Method::adadelta(config)?, TWO_MOMENTS)),
        inputs: 5, outputs: 3, keys: Method::ADADELTA_KEYS, pure: false, in_place: FIRST_THREE;
    /// `w, m, v, indices, g, rate → w, m, v`: `Adadelta` of the rows that `indices` number, in order.
    SparseAdadelta =
        |config| Ok(Optimizer::two_moments(Method::adadelta(config)?, SPARSE_TWO_MOMENTS)),
        inputs: 6, outputs: 3, keys: Method::ADADELTA_KEYS, pure: false, in_place: FIRST_THREE;
    /// `g, m, v, rate → step, m, v`: `m` averages `g²`, and
    /// `step = v = momentum v + rate g / √(m + epsilon)`.
    RmsProp = |config| Ok(Optimizer::rms_prop(Method::rms_prop(config)?)),
        inputs: 4, outputs: 3, keys: Method::RMS_PROP_KEYS, pure: false, in_place: FIRST_THREE;
}

const SPARSE_ONE_MOMENT: &[Operand] = &[Parameter, First, Indices, Gradient, Rate, Counts];
const TWO_MOMENTS: &[Operand] = &[Parameter, First, Second, Gradient, Rate, Iteration];
const SPARSE_TWO_MOMENTS: &[Operand] =
    &[Parameter, First, Second, Indices, Gradient, Rate, Iteration];

/// What an input or output of an optimizer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// Updated: both an input and an output.
    Parameter,
    /// The first array of moments, likewise.
    First,
    /// The second, likewise.
    Second,
    /// With indices, it has a row for each of them.
    Gradient,
    /// One number, on the device.
    Rate,
    /// The finished iterations, on the host.
    Iteration,
    /// The rows to update, in order.
    Indices,
    /// How often each row is seen.
    Counts,
    /// An output like the gradient, which it may overwrite.
    Step,
    /// An output like the gradient.
    EffectiveRate,
}

/// A call has the first few of these inputs and outputs.
pub struct Optimizer {
    pub method: Method,
    pub inputs: &'static [Operand],
    pub outputs: &'static [Operand],
}

impl Optimizer {
    fn momentum(method: Method) -> Self {
        Self {
            method,
            inputs: &[Gradient, First, Rate, Parameter, Indices],
            outputs: &[Step, First, Parameter],
        }
    }

    fn adagrad(method: Method, inputs: &'static [Operand]) -> Self {
        Self { method, inputs, outputs: &[Parameter, First, EffectiveRate, Step] }
    }

    fn two_moments(method: Method, inputs: &'static [Operand]) -> Self {
        Self { method, inputs, outputs: &[Parameter, First, Second, Step] }
    }

    fn rms_prop(method: Method) -> Self {
        Self { method, inputs: &[Gradient, First, Second, Rate], outputs: &[Step, First, Second] }
    }

    /// An input, if the call has it.
    pub fn find<'a, 'b>(
        &self,
        inputs: &'a [BufferArg<'b>],
        operand: Operand,
    ) -> Option<&'a BufferArg<'b>> {
        inputs.get(self.inputs.iter().position(|&other| other == operand)?)
    }

    /// An input that the call must have.
    pub fn input<'a, 'b>(
        &self,
        inputs: &'a [BufferArg<'b>],
        operand: Operand,
    ) -> Result<&'a BufferArg<'b>> {
        self.find(inputs, operand).with_context(|| format!("the input {operand:?} is missing"))
    }

    /// The rows and columns of the parameter. Without indices it is one row.
    pub fn matrix(&self, inputs: &[BufferArg]) -> Result<[usize; 2]> {
        if self.find(inputs, Indices).is_none() {
            return Ok([1, self.input(inputs, Gradient)?.len()]);
        }
        rows_and_width(self.input(inputs, Parameter)?)
    }
}

impl Signature for Optimizer {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [rows, columns] = self.matrix(inputs)?;
        let updates = self.find(inputs, Indices).map_or(1, |indices| indices.len());
        if let Method::RowWiseAdagrad { half_life: Some(_), .. } = self.method {
            self.input(inputs, Counts).context("`counter_halflife` is set")?;
        }
        for (operand, input) in self.inputs.iter().zip(inputs) {
            let expect = |dtype, len| expect_elements(input, dtype, len);
            match (operand, self.method) {
                (First, Method::RowWiseAdagrad { .. }) => expect(DType::F32, rows),
                (Gradient, _) => expect(DType::F32, updates.saturating_mul(columns)),
                (Rate, _) => expect(DType::F32, 1),
                (Iteration, _) => expect(DType::I64, 1),
                (Indices, _) => input.expect_dtype(INDEX_TYPES),
                (Counts, _) => expect(DType::F64, rows),
                _ => expect(DType::F32, rows * columns),
            }?;
        }
        for (index, &operand) in self.outputs.iter().enumerate().take(outputs.count()) {
            let like = if matches!(operand, Step | EffectiveRate) { Gradient } else { operand };
            outputs.set_like(index, self.input(inputs, like)?);
        }
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        let each = if matches!(self.method, Method::Momentum { .. }) { 4 } else { 10 };
        self.find(inputs, Gradient)
            .map_or(0, |gradient| (gradient.len() as u64).saturating_mul(each))
    }

    fn reads_on_host(&self, input: usize) -> bool {
        self.inputs.get(input) == Some(&Iteration)
    }
}
