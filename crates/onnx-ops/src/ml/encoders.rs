//! Turning categories into other values.

use super::DOMAIN;
use crate::prelude::*;
use crate::support::lists::{string_vector, strings_or_integers, vector};
use crate::support::numbers::is_integer;
use crate::support::vocabulary::Vocabulary;

register_operator! {
    LabelEncoder = numbered_classes, domain: DOMAIN, until: 1;
    LabelEncoder = label_encoder, domain: DOMAIN, since: 2;
    CategoryMapper = category_mapper, domain: DOMAIN;
    OneHotEncoder = one_hot_encoder, domain: DOMAIN;
}

fn numbered_classes(node: &mut Node) -> Result<Value> {
    let classes: Vec<String> = node.attr("classes_strings")?;
    let numbers = Vec::from_iter(0..classes.len() as i64);
    translate_either_way(node, string_vector(classes)?, vector(&numbers)?)
}

fn category_mapper(node: &mut Node) -> Result<Value> {
    let numbers: Vec<i64> = node.attr("cats_int64s")?;
    translate_either_way(node, string_vector(node.attr("cats_strings")?)?, vector(&numbers)?)
}

fn label_encoder(node: &mut Node) -> Result<Value> {
    translate(node, &any_list(node, "keys")?, any_list(node, "values")?)
}

fn any_list(node: &Node, prefix: &str) -> Result<Tensor> {
    if let Some(tensor) = node.find_attr(&format!("{prefix}_tensor"))? {
        return Ok(tensor);
    }
    match node.find_attr::<Vec<f32>>(&format!("{prefix}_floats"))? {
        Some(floats) if !floats.is_empty() => vector(&floats),
        _ => strings_or_integers(node, &format!("{prefix}_strings"), &format!("{prefix}_int64s")),
    }
}

fn translate_either_way(node: &mut Node, strings: Tensor, numbers: Tensor) -> Result<Value> {
    match node.dtype(node.input(0)?)? {
        DType::String => translate(node, &strings, numbers),
        _ => translate(node, &numbers, strings),
    }
}

/// Gathers from the values, with the default put after them.
fn translate(node: &mut Node, keys: &Tensor, values: Tensor) -> Result<Value> {
    let count = keys.len();
    ensure!(values.shape() == [count], "expected a value for each of {count} keys, found {values}");
    let dtype = values.dtype();
    let mut default = match node.find_attr("default_tensor")? {
        Some(tensor) => tensor,
        None if dtype == DType::String => {
            string_vector(vec![node.attr_or("default_string", "_Unused".into())?])?
        }
        None if is_integer(dtype) => Tensor::scalar(node.attr_or("default_int64", -1i64)?),
        None => Tensor::scalar(node.attr_or("default_float", -0.0f32)?),
    };
    default.reshape(&[1]).context("attribute `default_tensor`")?;
    let default = node.constant(default);
    let parts = [node.constant(values), node.cast(default, dtype)?];
    let table = node.op_with("Concat", &parts, &[("axis", 0i64.into())])?;
    let positions = node.apply(FindKeys { keys: Vocabulary::new(keys)?, count })?;
    node.op("Gather", &[table, positions])
}

/// `x → positions`, which is `count` for an element that is no key.
#[derive(Debug)]
struct FindKeys {
    keys: Vocabulary,
    count: usize,
}

impl Routine for FindKeys {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(DType::I64)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let positions = outputs[0].tensor_mut().resized::<i64>(x.shape())?;
        for (position, found) in positions.iter_mut().zip(self.keys.find(x)?) {
            *position = found.unwrap_or(self.count) as i64;
        }
        Ok(())
    }
}

fn one_hot_encoder(node: &mut Node) -> Result<Value> {
    let categories = strings_or_integers(node, "cats_strings", "cats_int64s")?;
    let x = node.cast(node.input(0)?, categories.dtype())?;
    let encoder = OneHotEncoder {
        categories: Vocabulary::new(&categories)?,
        count: categories.len(),
        allows_unknown: node.attr_or("zeros", true)?,
    };
    Ok(node.run(encoder, &[x]))
}

#[derive(Debug)]
struct OneHotEncoder {
    categories: Vocabulary,
    count: usize,
    allows_unknown: bool,
}

impl Routine for OneHotEncoder {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match inputs[0].ranked() {
            Some(dims) => Fact::new(DType::F32, dims.iter().cloned().chain([self.count.into()])),
            None => Fact::of_type(DType::F32),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let y = outputs[0].tensor_mut().resized::<f32>(&[x.shape(), &[self.count]].concat())?;
        y.fill(0.0);
        for (element, found) in self.categories.find(x)?.into_iter().enumerate() {
            match found {
                Some(category) => y[element * self.count + category] = 1.0,
                None => ensure!(self.allows_unknown, "element {element} is of no known category"),
            }
        }
        Ok(())
    }
}
