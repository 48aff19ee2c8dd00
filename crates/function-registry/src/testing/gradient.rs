//! Backward functions against finite differences.

use anyhow::{Context, Result, bail, ensure};
use doppio_tensor::{Device, Tensor};

use super::call::Call;
use super::formula::as_f64;
use super::{Case, Role, uniform};
use crate::Mode;

/// Small enough to stay between [`distinct`](super::distinct) values, and large enough to stand
/// out from `float32` rounding.
const STEP: f32 = 1.0 / 128.0;
const TOLERANCE: f64 = 5e-3;
const SAMPLES: usize = 17;

pub(super) struct Backward {
    pub(super) name: String,
    pub(super) inputs: Vec<Role>,
    pub(super) of: Vec<usize>,
}

impl Backward {
    pub(super) fn check(&self, case: &Case, outputs: &[Tensor], device: Device) -> Result<()> {
        let inputs = self.arguments(case, outputs)?;
        let call = Call { name: &self.name, config: &case.config, inputs: &inputs, sparse: None };
        let shapes: Vec<_> =
            self.of.iter().map(|&input| Some(case.inputs[input].shape().to_vec())).collect();
        let gradients = call.run(
            Device::Cpu,
            &call.allocate(&shapes)?,
            &vec![Mode::Assign; shapes.len()],
            None,
        )?;
        call.check(device, &gradients, &[])?;
        if device.is_host() {
            for (&input, gradient) in self.of.iter().zip(&gradients) {
                let loss_after = |element: usize, step| {
                    let mut moved = case.inputs.clone();
                    moved[input].data_mut::<f32>()?[element] += step;
                    self.loss(&inputs, &case.expected(&moved)?)
                };
                check_slopes(&as_f64(gradient)?, loss_after)
                    .with_context(|| format!("input {input}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn arguments(&self, case: &Case, outputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.inputs.iter().map(|&role| self.input(role, case, outputs)).collect()
    }

    fn input(&self, role: Role, case: &Case, outputs: &[Tensor]) -> Result<Tensor> {
        let mut tensor = match role {
            Role::Input(index) => return Ok(case.inputs[index].clone()),
            Role::Output(index) => outputs[index].clone(),
            Role::OutputGrad(index) => uniform(outputs[index].shape()),
            other => bail!("a case cannot supply {other:?}"),
        };
        // A result with a row for each row of a sequence is that sequence too.
        if let Some(first) =
            case.inputs.first().filter(|first| first.shape().first() == tensor.shape().first())
        {
            tensor.set_offsets(first.offsets())?;
        }
        Ok(tensor)
    }

    /// The outputs weighted by their gradients, whose derivative the backward function computes.
    fn loss(&self, arguments: &[Tensor], outputs: &[Tensor]) -> Result<f64> {
        let mut loss = 0.0;
        for (role, weights) in self.inputs.iter().zip(arguments) {
            if let Role::OutputGrad(index) = *role {
                loss += as_f64(weights)?
                    .iter()
                    .zip(as_f64(&outputs[index])?)
                    .map(|(w, y)| w * y)
                    .sum::<f64>();
            }
        }
        Ok(loss)
    }
}

/// Holds a sample of `gradient` against the slopes of a loss, which `loss_after` gives once an
/// element has moved by a step.
pub fn check_slopes(
    gradient: &[f64],
    loss_after: impl Fn(usize, f32) -> Result<f64>,
) -> Result<()> {
    let scale = gradient.iter().fold(1.0, |max, value| value.abs().max(max));
    // An odd stride visits different rows and columns.
    for (element, found) in gradient.iter().enumerate().step_by((gradient.len() / SAMPLES) | 1) {
        let rise = loss_after(element, STEP)? - loss_after(element, -STEP)?;
        let slope = rise / f64::from(2.0 * STEP);
        ensure!(
            (slope - found).abs() <= TOLERANCE * scale,
            "element {element}: finite differences give {slope}, found {found}"
        );
    }
    Ok(())
}
