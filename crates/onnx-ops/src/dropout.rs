//! Dropout, which changes nothing unless a model asks for training.

use crate::prelude::*;

register_operator! {
    Dropout = dropout, inputs: 1..=3, since: 7;
}

/// `x, ratio?, is training? → y, kept`. Before opset 10, `kept` has the type of `x`.
fn dropout(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let is_off = |&flag: &Value| node.tensor(flag).and_then(|flag| flag.item().ok()) == Some(false);
    if let Some(is_training) = node.optional_input(2).filter(|flag| !is_off(flag)) {
        return drop_at_random(node, x, is_training);
    }
    if node.output_count() == 1 {
        return Ok(vec![x]);
    }
    let flag = node.constant(Tensor::scalar(true));
    let flag = if node.version() < 10 { node.cast(flag, node.dtype(x)?)? } else { flag };
    let shape = node.op("Shape", &[x])?;
    Ok(vec![x, node.op("Expand", &[flag, shape])?])
}

fn drop_at_random(node: &mut Node, x: Value, is_training: Value) -> Result<Vec<Value>> {
    let dtype = node.dtype(x)?;
    let wide = node.cast(x, if dtype == DType::F64 { dtype } else { DType::F32 })?;
    let zero = node.number(0.0, wide)?;
    let one = node.number(1.0, wide)?;
    let ratio = match node.optional_input(1) {
        Some(ratio) => node.cast(ratio, node.dtype(wide)?)?,
        None => node.number(0.5, wide)?,
    };
    let ratio = node.op("Where", &[is_training, ratio, zero])?;
    let seed = node.find_attr::<i64>("seed")?.map(|seed| ("seed", seed.into()));
    let draws = node.op_with("RandomUniformLike", &[wide], seed.as_slice())?;
    let kept = node.op("GreaterOrEqual", &[draws, ratio])?;
    let share = node.op("Sub", &[one, ratio])?;
    let scaled = node.op("Div", &[wide, share])?;
    let y = node.op("Where", &[kept, scaled, zero])?;
    Ok(vec![node.cast(y, dtype)?, kept])
}
