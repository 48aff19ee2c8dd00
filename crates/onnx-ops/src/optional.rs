//! Optionals. One that has a value is that value, and one that has none is an empty blob.

use doppio_graph::ValueType;

use crate::prelude::*;
use crate::support::in_place::in_place;

register_operator! {
    Optional = optional, inputs: 0..=1;
    OptionalHasElement = |node| node.apply(OptionalHasElement), inputs: 0..=1;
    OptionalGetElement = |node| node.apply(OptionalGetElement);
}

fn optional(node: &mut Node) -> Result<Value> {
    if let Some(value) = node.optional_input(0) {
        return Ok(value);
    }
    let dtype = node.attr::<ValueType>("type")?.fact().dtype;
    Ok(node.constant_blob(Blob::default(), dtype))
}

#[derive(Debug)]
struct OptionalHasElement;

impl Routine for OptionalHasElement {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::Bool, Shape::new())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        outputs[0].tensor_mut().assign(&[], &[inputs.blob(0).is_some()])
    }
}

#[derive(Debug)]
struct OptionalGetElement;

impl Routine for OptionalGetElement {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].clone()]
    }

    fn run(&self, _: Inputs, outputs: &mut [Blob]) -> Result<()> {
        ensure!(!outputs[0].is_empty(), "the optional has no value");
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}
