//! Operators that only name a value, and leave no node behind.

use crate::prelude::*;
use crate::support::lists::{string_vector, vector};

register_operator! {
    Constant = constant, inputs: 0;
    Identity = |node| node.input(0);
}

fn constant(node: &mut Node) -> Result<Value> {
    let tensor = if let Some(tensor) = node.find_attr("value")?.or(node.find_attr("sparse_value")?)
    {
        tensor
    } else if let Some(number) = node.find_attr::<f32>("value_float")? {
        Tensor::scalar(number)
    } else if let Some(number) = node.find_attr::<i64>("value_int")? {
        Tensor::scalar(number)
    } else if let Some(text) = node.find_attr::<String>("value_string")? {
        Tensor::scalar(text.into_bytes())
    } else if let Some(numbers) = node.find_attr::<Vec<f32>>("value_floats")? {
        vector(&numbers)?
    } else if let Some(numbers) = node.find_attr::<Vec<i64>>("value_ints")? {
        vector(&numbers)?
    } else if let Some(texts) = node.find_attr::<Vec<String>>("value_strings")? {
        string_vector(texts)?
    } else {
        bail!("attribute `value` is missing");
    };
    Ok(node.constant(tensor))
}
