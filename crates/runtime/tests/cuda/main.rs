//! The CUDA back end, on whatever driver is loaded: a real one, or the emulator that
//! `cargo xtask cuda check` builds.

mod errors;
mod functions;
mod nets;
mod streams;

use doppio::prelude::*;

const GPU: Device = Device::Cuda(0);

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_device(Device::Cpu).unwrap().data().unwrap().to_vec()
}

/// A net on `device`, from the text of its operators.
fn net_on(device: Device, text: &str) -> NetDef {
    let mut net = NetDef::from_text(&format!("name: 'net' {text}")).unwrap();
    doppio::predictor::retarget(&mut net, device);
    net
}

fn feed(workspace: &Workspace, name: &str, tensor: &Tensor) {
    workspace.feed(name, tensor.to_device(GPU).unwrap());
}

fn device_of(workspace: &Workspace, name: &str) -> Device {
    workspace.blob(name).unwrap().read().tensor().unwrap().device()
}

#[track_caller]
fn assert_fails<T>(outcome: anyhow::Result<T>, parts: &[&str]) {
    let message = format!("{:#}", outcome.err().expect("it should have failed"));
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
