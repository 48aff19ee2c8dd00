//! Sums of a table's rows, by segment. `lengths` cuts the lookups into consecutive segments.

mod quantized;
#[cfg(test)]
mod tests;

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::{Backward, Gradient};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Device, Tensor};
use smallvec::SmallVec;

use crate::function_op::argument;
use crate::{register_function_operator, rows};

const GRAD_ON_WEIGHTS: (&str, &str) =
    ("grad_on_weights", "Whether the weights get a gradient. Default: no.");

register_operator! {
    /// `dy, lengths → rows`: the gradient of each row that went into a segment, as older nets ask for it.
    SparseLengthsSumGradient | SparseLengthsMeanGradient | LengthsSumGradient | LengthsMeanGradient =
        CountingGradient::new, inputs: 2, outputs: 1, pure: true;
    /// `weights, dy, lengths → rows` of `SparseLengthsWeightedSum`, as older nets ask for it.
    SparseLengthsWeightedSumGradient | LengthsWeightedSumGradient = CountingGradient::new,
        inputs: 3, outputs: 1, pure: true;
    /// `weights, dy, lengths, x → dx, dweights` of `LengthsWeightedSum`.
    LengthsWeightedSumWithMainInputGradient = gradient_with_weights, inputs: 4, outputs: 2, pure: true;
}

register_function_operator! {
    SparseLengthsSum, gradient: |backward| sparse_gradient(backward, "Sum");
    SparseLengthsMean, gradient: |backward| sparse_gradient(backward, "Mean");
    SparseLengthsWeightedSum, gradient: |backward| sparse_gradient(backward, "WeightedSum"),
        args: [GRAD_ON_WEIGHTS];
    LengthsWeightedSum, gradient: dense_weighted_gradient, args: [GRAD_ON_WEIGHTS];
    LengthsMax, gradient: max_gradient;
    SparseLengthsMax | SparseLengthsPositionalWeightedSum;
    LengthsSum, gradient: |backward| dense_gradient(backward, "Sum");
    LengthsMean, gradient: |backward| dense_gradient(backward, "Mean");

    SparseLengthsIndicesInGradientSumGradient | LengthsIndicesInGradientSumGradient
        = SparseLengthsIndicesInGradientSumGradient;
    SparseLengthsIndicesInGradientMeanGradient | LengthsIndicesInGradientMeanGradient
        = SparseLengthsIndicesInGradientMeanGradient;
    SparseLengthsIndicesInGradientWeightedSumGradient;
    SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient
        | SparseLengthsWeightedSumWithMainInputGradient
        = SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient;
}

/// The one function behind every spelling of a pooling's gradient.
fn gradient_function(cx: &OpContext) -> String {
    let name = cx.def().r#type().trim_start_matches("Sparse").trim_start_matches("Lengths");
    format!("SparseLengthsIndicesInGradient{}", name.trim_start_matches("IndicesInGradient"))
}

/// A gradient without the indices, which runs on the host to count its rows from the lengths.
struct CountingGradient(BoundFunction);

impl CountingGradient {
    fn new(cx: &OpContext) -> Result<Self> {
        BoundFunction::new(&gradient_function(cx), Device::Cpu, &FuncConfig::new()).map(Self)
    }
}

impl Operator for CountingGradient {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let lengths = io.input(io.input_count() - 1)?.data::<i32>()?;
        // The function reports any negative length.
        let rows = [lengths.iter().map(|&length| usize::try_from(length).unwrap_or(0)).sum()];
        let mut arguments = SmallVec::<[BufferArg; 4]>::new();
        for index in 0..io.input_count() {
            arguments.push(argument(io.input(index)?));
        }
        arguments.push(BufferArg::shape_only(DType::I64, &rows)?);
        self.0.calc_into(&arguments, &mut [io.output(0)])
    }
}

/// Calls the sparse gradient, with indices that take each row in turn.
fn gradient_with_weights(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut function = BoundFunction::new(&gradient_function(cx), Device::Cpu, &FuncConfig::new())?;
    let mut indices = Tensor::default();
    Ok(move |io: &mut Io| {
        let inputs = io.inputs::<4>()?;
        rows::collect(&mut indices, 0..rows::count(inputs[3])? as i64)?;
        let [weights, dy, lengths, x] = inputs.map(argument);
        function.calc_into(&[weights, dy, lengths, x, (&indices).into()], &mut io.outputs::<2>())
    })
}

fn dense_weighted_gradient(backward: &mut Backward) -> Result<()> {
    let roles = [Input(1), OutputGrad(0), Input(2), Input(0)];
    if backward.forward().get_arg(GRAD_ON_WEIGHTS.0)? == Some(true) {
        backward.call_by_roles("LengthsWeightedSumWithMainInputGradient", &roles, &[0, 1])
    } else {
        backward.call_by_roles("LengthsWeightedSumGradient", &roles[..3], &[0])
    }
}

fn max_gradient(backward: &mut Backward) -> Result<()> {
    let roles = [Output(0), OutputGrad(0), Input(1), Input(0)];
    let op_type = "LengthsMaxWithMainInputAndForwardOutputGradient";
    backward.needs_value(0, &[0]).call_by_roles(op_type, &roles, &[0])
}

fn dense_gradient(backward: &mut Backward, pooling: &str) -> Result<()> {
    let op_type = format!("LengthsIndicesInGradient{pooling}Gradient");
    backward.call_by_roles(&op_type, &[OutputGrad(0), Input(1), Input(0)], &[0])
}

fn sparse_gradient(backward: &mut Backward, pooling: &str) -> Result<()> {
    let forward = backward.forward();
    let table = backward.input(0);
    let last = forward.input.len() - 1;
    let indices = backward.input(last - 1);
    let values = format!("{table}_grad_values");
    let weights = (last == 3).then(|| backward.input(1));
    let mut inputs = Vec::from_iter(weights);
    inputs.extend([backward.output_grad(0)?, backward.input(last)]);
    let mut op_type = format!("SparseLengthsIndicesInGradient{pooling}");
    let mut outputs = vec![values.clone()];
    if weights.is_some() && forward.get_arg(GRAD_ON_WEIGHTS.0)? == Some(true) {
        op_type += "WithMainInput";
        inputs.push(table);
        outputs.push(backward.input_grad(1));
    }
    inputs.push(indices);
    backward.call(&(op_type + "Gradient"), &inputs, &outputs);
    backward.set_input_grad(0, Gradient::Sparse { indices: indices.to_owned(), values });
    Ok(())
}
