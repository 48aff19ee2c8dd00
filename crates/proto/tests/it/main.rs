//! Definitions as users bring them.

mod bad_input;
mod formats;

use doppio_proto::{DeviceOption, NetDef, OperatorDef};

fn sample_net() -> NetDef {
    let gpu = DeviceOption::cuda(3);
    let fill = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, ["wä"])
        .with_arg("values", [1.0, -0.25, 1e-5, 3e20, f32::NEG_INFINITY])
        .with_arg("shape", [-5]);
    NetDef::new("a \"net\"\n").with_op(fill).with_device(gpu).with_outputs(["wä"])
}
