//! The program's readers and writers, under the module name that they expect.

#[path = "../../../crates/cli/src/files/idx.rs"]
pub(crate) mod idx;
#[path = "../../../crates/cli/src/files/npy.rs"]
mod npy;
#[path = "../../../crates/cli/src/files/npz.rs"]
mod npz;

use std::io::{Seek, Write};

use anyhow::Result;
use doppio_tensor::Tensor;

type NamedTensors = Vec<(String, Tensor)>;

pub(crate) fn read_npy(mut bytes: &[u8]) -> Result<Tensor> {
    npy::read(&mut bytes)
}

pub(crate) fn write_npy(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = Vec::new();
    npy::write(&mut bytes, tensor).unwrap();
    bytes
}

pub(crate) fn read_npz(bytes: &[u8]) -> Result<NamedTensors> {
    npz::read(bytes)
}

pub(crate) fn write_npz(writer: impl Write + Seek, tensors: &NamedTensors) -> Result<()> {
    npz::write(writer, tensors)
}
