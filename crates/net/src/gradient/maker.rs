//! What one operator contributes to a backward pass.

use anyhow::{Context, Result, bail, ensure};
use doppio_proto::OperatorDef;

use crate::{Schema, find_operator};

/// The blobs that hold the gradient of a blob.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Gradient {
    /// One blob of the same shape.
    Dense(String),
    /// Rows of the gradient, which is zero elsewhere. Repeated indices add up.
    Sparse {
        /// The blob that numbers the rows.
        indices: String,
        /// The blob that holds them.
        values: String,
    },
}

/// Ends the name of a gradient that is wrong, because a value that it needs was overwritten.
pub(super) const LOST: &str = "_lost";

/// The backward operators of one forward operator, as its gradient maker adds them.
#[derive(Debug)]
pub struct Backward<'a> {
    forward: &'a OperatorDef,
    output_grads: &'a [Option<Gradient>],
    input_grads: Vec<Option<Gradient>>,
    lost: Vec<usize>,
    ops: Vec<OperatorDef>,
}

impl<'a> Backward<'a> {
    /// The backward operators of `forward` and the gradients of its inputs, given those of its
    /// outputs.
    pub fn of(
        forward: &'a OperatorDef,
        output_grads: &'a [Option<Gradient>],
    ) -> Result<(Vec<OperatorDef>, Vec<Option<Gradient>>)> {
        let op_type = forward.r#type();
        let schema = find_operator(op_type)?;
        let maker = schema
            .gradient
            .as_ref()
            .with_context(|| format!("operator `{op_type}` has no gradient"))?;
        let make = |forward: &OperatorDef| {
            let input_grads = vec![None; forward.input.len()];
            let mut backward =
                Backward { forward, output_grads, input_grads, lost: Vec::new(), ops: Vec::new() };
            maker(&mut backward).map(|()| (backward.ops, backward.input_grads))
        };
        schema
            .check(forward)
            .context("the operator does not fit its schema")
            .and_then(|()| check_inputs_survive(schema, forward, |probe| Ok(make(probe)?.0)))
            .and_then(|()| make(forward))
            .with_context(|| format!("gradient of `{op_type}`"))
    }

    /// The forward operator. Its counts of inputs and outputs are within its schema's.
    pub fn forward(&self) -> &'a OperatorDef {
        self.forward
    }

    /// The name of a forward input.
    pub fn input(&self, index: usize) -> &'a str {
        &self.forward.input[index]
    }

    /// The name of a forward output.
    pub fn output(&self, index: usize) -> &'a str {
        &self.forward.output[index]
    }

    /// The gradient of a forward output, if anything depends on that output.
    pub fn find_output_grad(&self, index: usize) -> Option<&'a Gradient> {
        self.output_grads.get(index)?.as_ref()
    }

    /// The name of a forward output's gradient, which must exist and be dense.
    pub fn output_grad(&self, index: usize) -> Result<&'a str> {
        match self.find_output_grad(index) {
            Some(Gradient::Dense(name)) => Ok(name),
            Some(Gradient::Sparse { .. }) => {
                bail!("the gradient of output {index} is sparse; expected a dense one")
            }
            None => bail!("output {index} has no gradient"),
        }
    }

    /// Says that the gradients of the inputs numbered in `of` need the value of `input`. Call it
    /// before naming them, for an operator that is made to work in place.
    ///
    /// If the operator overwrites that value they are [lost](super::BackwardPass::lost), which is
    /// an error only for whoever asks for them.
    pub fn needs_value(&mut self, input: usize, of: &[usize]) -> &mut Self {
        if self.forward.input.get(input).is_some_and(|name| self.forward.output.contains(name)) {
            self.lost.extend(of);
        }
        self
    }

    /// Declares that a forward input gets a dense gradient, and returns the name to write it to.
    pub fn input_grad(&mut self, index: usize) -> String {
        let ending = if self.lost.contains(&index) { LOST } else { "" };
        let name = format!("{}_grad{ending}", self.input(index));
        self.set_input_grad(index, Gradient::Dense(name.clone()));
        name
    }

    /// Declares which blobs hold the gradient of a forward input.
    pub fn set_input_grad(&mut self, index: usize, gradient: Gradient) {
        self.input_grads[index] = Some(gradient);
    }

    /// Adds a backward operator that has the forward one's arguments, engine and device.
    pub fn call(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        outputs: &[impl AsRef<str>],
    ) -> &mut OperatorDef {
        let arguments = self.forward.arg.clone();
        let op = self.call_without_args(op_type, inputs, outputs);
        op.arg = arguments;
        op
    }

    /// Like [`call`](Self::call), but with no arguments.
    pub fn call_without_args(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        outputs: &[impl AsRef<str>],
    ) -> &mut OperatorDef {
        self.ops.push_mut(OperatorDef {
            name: Some(String::new()),
            device_option: self.forward.device_option.clone(),
            engine: self.forward.engine.clone(),
            is_gradient_op: Some(true),
            ..OperatorDef::new(op_type, inputs, outputs)
        })
    }

    /// Like [`calls`], for a backward operator of any type.
    pub fn call_by_roles(&mut self, op_type: &str, inputs: &[Role], of: &[usize]) -> Result<()> {
        let forward = self.forward;
        let names = inputs.iter().filter_map(|&role| match role {
            Role::Input(index) => forward.input.get(index).map(|name| Ok(name.as_str())),
            Role::Output(index) => forward.output.get(index).map(|name| Ok(name.as_str())),
            Role::OutputGrad(index) => Some(self.output_grad(index)),
        });
        let inputs = names.collect::<Result<Vec<_>>>()?;
        let outputs: Vec<_> = of
            .iter()
            .filter(|&&index| index < forward.input.len())
            .map(|&index| self.input_grad(index))
            .collect();
        self.call(op_type, &inputs, &outputs);
        Ok(())
    }
}

/// Refuses an operator that overwrites an input which its gradient reads, unless it is made to
/// work in place. One name then stands for both values, so the maker is asked with two.
fn check_inputs_survive(
    schema: &Schema,
    forward: &OperatorDef,
    make: impl Fn(&OperatorDef) -> Result<Vec<OperatorDef>>,
) -> Result<()> {
    for (index, input) in forward.input.iter().enumerate() {
        let Some(output) = forward.output.iter().position(|output| output == input) else {
            continue;
        };
        if !schema.works_in_place(index, output) {
            let mut probe = forward.clone();
            probe.input[index].push_str(" (before)");
            ensure!(
                !make(&probe)?.iter().any(|op| op.input.contains(&probe.input[index])),
                "it needs input `{input}`, which it overwrites; give the output another name"
            );
        }
    }
    Ok(())
}

/// What a backward operator's input is to the forward operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The forward input with this index.
    Input(usize),
    /// The forward output with this index.
    Output(usize),
    /// The gradient of the forward output with this index.
    OutputGrad(usize),
}

/// One operator `<type>Gradient` that reads `inputs` and writes the gradients of the forward inputs
/// numbered in `of`. Optional blobs that the forward operator lacks are skipped in both.
pub fn calls<const I: usize, const O: usize>(
    inputs: [Role; I],
    of: [usize; O],
) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| {
        backward.call_by_roles(&format!("{}Gradient", backward.forward.r#type()), &inputs, &of)
    }
}

/// `<type>Gradient(x, dy) → dx`.
pub fn from_input(backward: &mut Backward) -> Result<()> {
    calls([Role::Input(0), Role::OutputGrad(0)], [0])(backward)
}

/// `<type>Gradient(y, dy) → dx`, which also serves an operator that ran in place.
pub fn from_output(backward: &mut Backward) -> Result<()> {
    calls([Role::Output(0), Role::OutputGrad(0)], [0])(backward)
}

/// The first output's gradient is the first input's, with no operator.
pub fn identity(backward: &mut Backward) -> Result<()> {
    backward.input_grads[0] = backward.find_output_grad(0).cloned();
    Ok(())
}

/// No gradient flows to the inputs.
pub fn none(_: &mut Backward) -> Result<()> {
    Ok(())
}
