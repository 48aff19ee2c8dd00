//! Moving strings with functions, which take only numbers.
//!
//! A function that only moves elements is called on the strings' positions instead. Each result
//! then says which string goes where.

use std::sync::Arc;

use doppio_function_registry::__private::Call;
use doppio_graph::Op;

use super::buffers::collect;
use crate::prelude::*;

/// Like [`Node::call_many`], for a function that only moves elements, which may then be strings.
pub(crate) fn call_mover(
    node: &mut Node,
    function: &'static str,
    config: FuncConfig,
    inputs: &[Value],
    count: usize,
) -> Result<Vec<Value>> {
    if node.dtype(inputs[0])? != DType::String {
        return node.call_many(function, config, inputs, count);
    }
    Ok(node.add(string_mover(function, config, count), inputs, count))
}

/// The operation that does for strings what the function does for numbers.
pub(crate) fn string_mover(function: &'static str, config: FuncConfig, count: usize) -> Op {
    Op::Routine(Arc::new(MoveStrings { function, config, count }))
}

#[derive(Debug)]
struct MoveStrings {
    function: &'static str,
    config: FuncConfig,
    count: usize,
}

impl MoveStrings {
    fn op(&self) -> Result<Op> {
        Call::new(self.function, self.config.clone()).map(Op::Function)
    }
}

impl Routine for MoveStrings {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let mut facts = self.op().map(|op| op.facts(inputs, self.count)).unwrap_or_default();
        facts.resize(self.count, Fact::default());
        facts.iter().map(|fact| fact.retyped(DType::String)).collect()
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let mut strings = Vec::new();
        let mut numbers = Vec::new();
        for index in 0..inputs.count() {
            let input = inputs.tensor(index)?;
            numbers.push(Blob::from(if input.dtype() == DType::String {
                let first = strings.len();
                strings.extend(input.data::<ByteString>()?);
                let positions = collect((first..strings.len()).map(|position| position as u64))?;
                Tensor::from_slice(input.shape(), &positions)?
            } else {
                input.clone()
            }));
        }
        let moved = self.op()?.evaluate(&Vec::from_iter(&numbers), outputs.len())?;
        for (output, positions) in outputs.iter_mut().zip(&moved) {
            let positions = positions.tensor()?;
            let targets = output.tensor_mut().resized::<ByteString>(positions.shape())?;
            for (target, &position) in targets.iter_mut().zip(positions.data::<u64>()?) {
                target
                    .clone_from(strings.get(position as usize).context("there is no such string")?);
            }
        }
        Ok(())
    }
}
