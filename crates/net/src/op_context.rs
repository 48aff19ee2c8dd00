//! What an operator is created from.

use std::env;

use anyhow::{Context, Result, bail};
use doppio_blob::BlobHandle;
use doppio_proto::{DeviceOption, DeviceTypeProto, FromArgument, OperatorDef};
use doppio_tensor::Device;
use doppio_workspace::Workspace;

/// An operator's definition and surroundings, while it is being created.
///
/// The counts of inputs and outputs are already within the schema's.
#[derive(Debug)]
pub struct OpContext<'a> {
    pub(crate) def: &'a OperatorDef,
    pub(crate) device_option: Option<&'a DeviceOption>,
    pub(crate) device: Device,
    pub(crate) workspace: &'a Workspace,
    pub(crate) inputs: &'a [BlobHandle],
    pub(crate) outputs: &'a [BlobHandle],
    pub(crate) later: &'a [OperatorDef],
}

impl<'a> OpContext<'a> {
    /// The definition.
    pub fn def(&self) -> &'a OperatorDef {
        self.def
    }

    /// The value of an argument, if it is given. One that is no `T` is an error.
    pub fn arg<T: FromArgument>(&self, name: &str) -> Result<Option<T>> {
        self.def.get_arg(name)
    }

    /// The value of an argument, or `default`.
    pub fn arg_or<T: FromArgument>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.arg(name)?.unwrap_or(default))
    }

    /// The value of an argument that must be given.
    pub fn required_arg<T: FromArgument>(&self, name: &str) -> Result<T> {
        self.arg(name)?.with_context(|| format!("argument `{name}` is missing"))
    }

    /// The operator's device option, or else its net's.
    pub fn device_option(&self) -> Option<&'a DeviceOption> {
        self.device_option
    }

    /// The device that the operator runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The seed that the device option sets for random operators.
    pub fn random_seed(&self) -> Option<u32> {
        self.device_option?.random_seed
    }

    /// The workspace. Keeping a clone would leak it; a run's is in its [`RunContext`](crate::RunContext).
    pub fn workspace(&self) -> &'a Workspace {
        self.workspace
    }

    /// The input blobs, for a [`ControlOperator`](crate::ControlOperator) to keep.
    pub fn inputs(&self) -> &'a [BlobHandle] {
        self.inputs
    }

    /// The output blobs, likewise.
    pub fn outputs(&self) -> &'a [BlobHandle] {
        self.outputs
    }
}

/// The operators that follow this one in its net.
pub fn later_operators<'a>(cx: &OpContext<'a>) -> &'a [OperatorDef] {
    cx.later
}

/// The device that an option names. Caffe2's MKL-DNN and IDEEP devices are the CPU, and so are its
/// GPUs if the environment variable `DOPPIO_CUDA_ON_CPU` is 1.
pub fn device_of(option: Option<&DeviceOption>) -> Result<Device> {
    use DeviceTypeProto::{ProtoCpu, ProtoCuda, ProtoIdeep, ProtoMkldnn};
    let Some(option) = option else { return Ok(Device::Cpu) };
    let kind = option.device_type.unwrap_or(0);
    let number = option.device_id();
    match DeviceTypeProto::try_from(kind) {
        Ok(ProtoCpu | ProtoMkldnn | ProtoIdeep) => Ok(Device::Cpu),
        Ok(ProtoCuda) if env::var_os("DOPPIO_CUDA_ON_CPU").is_some_and(|flag| flag == "1") => {
            Ok(Device::Cpu)
        }
        Ok(ProtoCuda) => number
            .try_into()
            .map(Device::Cuda)
            .with_context(|| format!("there is no CUDA device {number}")),
        _ => bail!("device type {kind} is not supported; use the CPU (0) or CUDA (1)"),
    }
}
