//! The gradient makers that most operators need.

use anyhow::{Result, anyhow};

use super::{Backward, Role};

impl Backward<'_> {
    /// Like [`calls`], for a backward operator of any type.
    pub fn call_by_roles(&mut self, op_type: &str, inputs: &[Role], of: &[usize]) -> Result<()> {
        let forward = self.forward();
        let names = inputs.iter().filter_map(|&role| match role {
            Role::Input(index) => forward.input.get(index).map(|name| Ok(name.as_str())),
            Role::Output(index) => forward.output.get(index).map(|name| Ok(name.as_str())),
            Role::OutputGrad(index) => Some(self.output_grad(index)),
            other => Some(Err(anyhow!("an operator has no blob for {other:?}"))),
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

/// One operator `<type>Gradient` that reads `inputs` and writes the gradients of the forward inputs
/// numbered in `of`. Optional blobs that the forward operator lacks are skipped in both.
pub fn calls<const I: usize, const O: usize>(
    inputs: [Role; I],
    of: [usize; O],
) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| {
        backward.call_by_roles(&format!("{}Gradient", backward.forward().r#type()), &inputs, &of)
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
    if let Some(gradient) = backward.find_output_grad(0) {
        backward.set_input_grad(0, gradient.clone());
    }
    Ok(())
}

/// No gradient flows to the inputs.
pub fn none(_: &mut Backward) -> Result<()> {
    Ok(())
}
