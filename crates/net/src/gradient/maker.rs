//! What one operator contributes to a backward pass.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use doppio_proto::OperatorDef;

use crate::{OperatorSchema, find_operator};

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

/// The backward operators of one forward operator, and the gradients of its inputs.
pub(super) type Made = (Vec<OperatorDef>, Vec<Option<Gradient>>);

/// Ends the name of a gradient that is wrong, because a value that it needs was overwritten.
pub(super) const LOST: &str = "_lost";

/// The backward operators of one forward operator, as its gradient maker adds them.
///
/// An index past the forward operator's inputs or outputs is a bug in the maker, and panics.
#[derive(Debug)]
pub struct Backward<'a> {
    forward: &'a OperatorDef,
    output_grads: &'a [Option<Gradient>],
    input_grads: Vec<Option<Gradient>>,
    lost: Vec<usize>,
    ops: Vec<OperatorDef>,
}

impl<'a> Backward<'a> {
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
        let mut op = OperatorDef::new(op_type, inputs, outputs).with_name("");
        op.device_option.clone_from(&self.forward.device_option);
        op.engine.clone_from(&self.forward.engine);
        op.is_gradient_op = Some(true);
        self.ops.push_mut(op)
    }
}

/// The backward operators of `forward` and the gradients of its inputs, given those of its
/// outputs, from its registered maker.
pub fn differentiate(forward: &OperatorDef, output_grads: &[Option<Gradient>]) -> Result<Made> {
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

/// Refuses an operator that overwrites an input which its gradient reads, unless it is made to
/// work in place. One name then stands for both values, so the maker is asked with two.
fn check_inputs_survive(
    schema: &OperatorSchema,
    forward: &OperatorDef,
    make: impl Fn(&OperatorDef) -> Result<Vec<OperatorDef>>,
) -> Result<()> {
    // Reversed, so that the first of two outputs with one name counts.
    let outputs =
        HashMap::<_, _>::from_iter(forward.output.iter().zip(0..forward.output.len()).rev());
    for (index, input) in forward.input.iter().enumerate() {
        let Some(&output) = outputs.get(input) else { continue };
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
