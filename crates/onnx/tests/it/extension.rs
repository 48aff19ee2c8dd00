//! An operator that another crate adds.

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_onnx::{Node, Value, register_operator};

use crate::support::*;

register_operator! {
    ScaledRelu = scaled_relu, domain: "test";
}

fn scaled_relu(node: &mut Node) -> Result<Value> {
    let config = FuncConfig::new().with("scale", node.attr::<f32>("gain")?)?;
    let positive = node.op("Relu", &[node.input(0)?])?;
    node.call("Scale", config, &[positive])
}

#[test]
fn it_is_served_and_checked_like_any_other() {
    let x = vector(&[-1.0f32, 2.0]);
    let call = || node("y = test.ScaledRelu(x)");
    check_node(13, call().with("gain", 3.0), &[&x], &[&vector(&[0.0f32, 6.0])]);
    assert_eq!(
        node_refusal(13, call().with("gain", "high"), &[&x]),
        "node `y` (ScaledRelu): attribute `gain`: expected a number, found a string"
    );
}
