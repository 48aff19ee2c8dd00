//! The CUDA back end, on whatever driver is loaded: a real one, or the emulator that
//! `cargo xtask cuda check` builds. So the tests are ignored unless asked for.

mod convolutions;
mod errors;
mod functions;
mod nets;
mod onnx;
#[allow(dead_code, reason = "these tests need few of the helpers")]
#[path = "../../../onnx/tests/it/support.rs"]
mod onnx_models;
mod precision;
mod replay;
mod sharing;
mod streams;

use doppio::function::FuncConfig;
use doppio::function::testing::{Case, uniform};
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

fn against_the_cpu(name: &str, keys: &[(&str, i64)], shapes: &[&[usize]]) -> Case {
    let config =
        keys.iter().try_fold(FuncConfig::new(), |config, &(key, value)| config.with(key, value));
    let inputs = Vec::from_iter(shapes.iter().map(|shape| uniform(shape)));
    Case::against(name, name, config.unwrap(), inputs)
}

/// Floats agree to within rounding, and all else exactly.
#[track_caller]
fn assert_agree(found: &[Tensor], expected: &[Tensor]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let (Ok(a), Ok(b)) = (found.data::<f32>(), expected.data::<f32>()) else {
            assert_eq!(found, expected);
            continue;
        };
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
        let agrees = found.shape() == expected.shape() && a.iter().zip(b).all(is_close);
        assert!(agrees, "found {found:?}\nexpected {expected:?}");
    }
}

/// Whether the environment sets a variable to this value.
fn is_set(variable: &str, value: &str) -> bool {
    std::env::var_os(variable).is_some_and(|found| found == value)
}

#[track_caller]
fn assert_fails<T>(outcome: anyhow::Result<T>, parts: &[&str]) {
    let message = format!("{:#}", outcome.err().expect("it should have failed"));
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
