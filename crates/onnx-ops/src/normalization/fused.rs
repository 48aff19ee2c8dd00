//! ONNX Runtime's layer normalisations of a sum.

use super::layer::Norm;
use crate::prelude::*;

register_operator! {
    SkipLayerNormalization = skip, domain: "com.microsoft", inputs: 3..=5, widens_halves: true;
    SkipSimplifiedLayerNormalization = skip_simplified,
        domain: "com.microsoft", inputs: 3..=4, widens_halves: true;
    EmbedLayerNormalization = embed, domain: "com.microsoft", inputs: 6..=9;
}

fn norm(node: &Node) -> Result<Norm> {
    Ok(Norm { axis: -1, epsilon: node.attr_or("epsilon", 1e-12)? })
}

/// The sum of the first two inputs and any bias.
fn residual(node: &mut Node, bias: usize) -> Result<Value> {
    let mut terms = vec![node.input(0)?, node.input(1)?];
    terms.extend(node.optional_input(bias));
    node.op("Sum", &terms)
}

/// `x, skip, scale, shift?, bias? → y, mean, inverse deviation, sum`.
fn skip(node: &mut Node) -> Result<Vec<Value>> {
    let sum = residual(node, 4)?;
    let mut outputs = norm(node)?.centred(node, [sum, node.input(2)?], node.optional_input(3))?;
    outputs.push(sum);
    Ok(outputs)
}

/// `x, skip, scale, bias? → y, zeros, inverse deviation, sum`.
fn skip_simplified(node: &mut Node) -> Result<Vec<Value>> {
    let sum = residual(node, 3)?;
    let norm = norm(node)?;
    let y = norm.rms(node, [sum, node.input(2)?])?;
    if node.output_count() == 1 {
        return Ok(vec![y]);
    }
    let inverse = norm.inverse_rms(node, sum)?;
    let mean = node.op("Sub", &[inverse, inverse])?;
    Ok(vec![y, mean, inverse, sum])
}

/// BERT's first layer: `words, segments?, three tables, scale, shift, mask?, positions? → y, lengths, sum`.
fn embed(node: &mut Node) -> Result<[Value; 3]> {
    let words = node.input(0)?;
    let shape = node.op("Shape", &[words])?;
    let positions = match node.optional_input(8) {
        Some(positions) => positions,
        None => {
            let [zero, one] = [0i64, 1].map(|number| node.constant(Tensor::scalar(number)));
            let length = node.op("Gather", &[shape, one])?;
            node.op("Range", &[zero, length, one])?
        }
    };
    let mut lookups = vec![[node.input(2)?, words], [node.input(3)?, positions]];
    lookups.extend(node.optional_input(4).zip(node.optional_input(1)).map(<[Value; 2]>::from));
    let terms =
        lookups.iter().map(|lookup| node.op("Gather", lookup)).collect::<Result<Vec<_>>>()?;
    let sum = node.op("Sum", &terms)?;

    let mut operands = vec![sum, node.input(5)?];
    operands.extend(node.optional_input(6));
    let y =
        node.op_with("LayerNormalization", &operands, &[("epsilon", norm(node)?.epsilon.into())])?;

    let mask = node.optional_input(7).map_or_else(|| node.op("Sub", &[words, words]), Ok)?;
    let axes = node.integers(&[1])?;
    let lengths = node.op_with("ReduceSum", &[mask, axes], &[("keepdims", false.into())])?;
    Ok([y, lengths, sum])
}
