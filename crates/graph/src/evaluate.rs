//! Running one operation ahead of time.

use anyhow::{Result, bail};
use doppio_blob::Blob;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_tensor::Device;

use crate::{Inputs, Op, copy_contents};

impl Op {
    /// Runs a function or a routine on the CPU, and returns its first `count` outputs.
    pub fn evaluate(&self, inputs: &[&Blob], count: usize) -> Result<Vec<Blob>> {
        let mut outputs = Vec::from_iter(std::iter::repeat_with(Blob::default).take(count));
        match self {
            Self::Function(call) => {
                let inputs = inputs.iter().map(|input| input.tensor().map(BufferArg::from));
                BoundFunction::new(call.name(), Device::Cpu, call.config())?.calc_into(
                    &inputs.collect::<Result<Vec<_>>>()?,
                    &mut Vec::from_iter(outputs.iter_mut().map(Blob::tensor_mut)),
                )?;
            }
            Self::Routine(routine) => {
                let absent = Blob::default();
                let mut inputs = inputs.to_vec();
                if let Some(updated) = routine.properties().overwrites {
                    copy_contents(inputs[updated], &mut outputs[0])?;
                    inputs[updated] = &absent;
                }
                routine.run(Inputs(&inputs), &mut outputs)?;
            }
            _ => bail!("`{}` cannot run by itself", self.name()),
        }
        Ok(outputs)
    }
}
