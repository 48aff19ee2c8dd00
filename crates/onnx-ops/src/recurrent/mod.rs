//! Recurrent layers: the plain one, the gated recurrent unit and long short-term memory.
//!
//! One matrix product applies the input weights to all steps at once. Each step then adds the product
//! of the hidden state, and its cell turns those sums into the next state. Constant weights are packed
//! once, and the usual cells are the kernels that Caffe2's `LSTMUnit` and `GRUUnit` use.

mod activation;
mod cell;
mod layer;
mod real;

use self::activation::Activation;
use self::cell::{Cell, Kind};
use self::layer::Recurrent;
use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::rearrange::permute;

register_operator! {
    RNN = |node| recurrent(node, Kind::Plain), inputs: 3..=6, since: 7, widens_halves: true;
    GRU = |node| recurrent(node, Kind::Gru { resets_late: node.attr_or("linear_before_reset", false)? }),
        inputs: 3..=6, since: 7, widens_halves: true;
    LSTM = |node| recurrent(node, lstm(node)?), inputs: 3..=8, since: 7, widens_halves: true;
    DynamicQuantizeLSTM = quantized_lstm, domain: "com.microsoft", inputs: 12;
}

fn lstm(node: &Node) -> Result<Kind> {
    Ok(Kind::Lstm { couples_gates: node.attr_or("input_forget", false)? })
}

fn recurrent(node: &mut Node, kind: Kind) -> Result<Vec<Value>> {
    let mut inputs = node.operands();
    if !node.attr_or("layout", false)? {
        return add_layer(node, kind, &inputs);
    }
    // The batch comes first in the steps and in the states.
    for index in [0, 5, 6] {
        if let Some(input) = node.optional_input(index) {
            inputs[index] = permute(node, input, [1, 0, 2])?;
        }
    }
    let mut outputs = add_layer(node, kind, &inputs)?;
    for (index, output) in outputs.iter_mut().enumerate() {
        let axes = if index == 0 { vec![2, 0, 1, 3] } else { vec![1, 0, 2] };
        *output = permute(node, *output, axes)?;
    }
    Ok(outputs)
}

/// The weights are transposed bytes, with a scale for each direction or column. They are decoded once.
fn quantized_lstm(node: &mut Node) -> Result<Vec<Value>> {
    let mut inputs = node.operands();
    let sizes = node.integers(&[0, 1, -1])?;
    for (weights, scale) in [(1, 8), (2, 10)] {
        let codes = node.cast(node.input(weights)?, DType::F32)?;
        let zero_point = node.cast(node.input(scale + 1)?, DType::F32)?;
        let zero_point = node.op("Reshape", &[zero_point, sizes])?;
        let scale = node.op("Reshape", &[node.input(scale)?, sizes])?;
        let steps = node.op("Sub", &[codes, zero_point])?;
        let decoded = node.op("Mul", &[steps, scale])?;
        inputs[weights] = permute(node, decoded, [0, 2, 1])?;
    }
    add_layer(node, lstm(node)?, &inputs[..8])
}

fn add_layer(node: &mut Node, kind: Kind, inputs: &[Value]) -> Result<Vec<Value>> {
    let directions: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = choice(node, "direction", &directions)?;
    let clip = node.attr_or("clip", f32::INFINITY)?;
    ensure!(clip > 0.0, "attribute `clip`: expected a positive number, found {clip}");
    let defaults = kind.default_activations();
    let activations = Activation::list(node, &defaults.repeat(directions.len()))?;
    let cell = |(&is_reverse, activations): (&bool, &[Activation])| Cell {
        kind,
        is_reverse,
        activations: activations.to_vec(),
        clip: clip.into(),
    };
    let cells = directions.iter().zip(activations.chunks(defaults.len())).map(cell).collect();
    let routine = Recurrent { kind, cells, hidden: node.find_attr("hidden_size")? };
    Ok(node.run_many(routine, inputs, 1 + kind.states()))
}
