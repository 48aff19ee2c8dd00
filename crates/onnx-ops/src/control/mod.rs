//! Operators that run subgraphs. Each becomes the graph's own branch or loop, so passes work inside.

mod repeat;
mod scan;

use doppio_graph::{Op, ValueType};

use self::repeat::{Repeat, Round, stack};
use crate::prelude::*;
use crate::support::sizes::of_rank;

register_operator! {
    If = branch;
    Loop = repeat, inputs: 0..;
    SequenceMap = map_sequence, inputs: 1..;
}

fn branch(node: &mut Node) -> Result<Vec<Value>> {
    let condition = node.input(0)?;
    let then = node.subgraph("then_branch")?;
    let otherwise = node.subgraph("else_branch")?;
    let count = then.outputs.len();
    let other_count = otherwise.outputs.len();
    ensure!(count == other_count, "the branches have {count} and {other_count} outputs");
    if let Some(holds) = node.tensor(condition).and_then(|flag| flag.item().ok()) {
        return node.inline(if holds { then } else { otherwise }, &[]);
    }
    let then = node.block(&[], |node, _| node.inline(then, &[]))?;
    let otherwise = node.block(&[], |node, _| node.inline(otherwise, &[]))?;
    Ok(node.add(Op::If { then, otherwise }, &[condition], count))
}

/// `[limit], [condition], variables... → variables..., stacks...`. The body takes the round's number,
/// the condition and the variables, and gives the condition, the variables and one entry a stack.
fn repeat(node: &mut Node) -> Result<Vec<Value>> {
    let body = node.subgraph("body")?;
    let initial = node.operands().get(2..).unwrap_or_default().to_vec();
    let count = initial.len();
    ensure!(body.outputs.len() > count, "the body must give a condition and {count} variables");
    let declared = body.inputs.iter().skip(2).map(|port| &port.value_type);
    let declared = declared.chain(std::iter::repeat(&ValueType::Unknown));
    let variables =
        initial.iter().zip(declared).map(|(&value, declared)| variable(node, value, declared));
    let repeat = Repeat {
        limit: node.optional_input(0),
        condition: node.optional_input(1),
        variables: variables.collect(),
        collections: body.outputs.len() - 1 - count,
    };
    let finished = repeat.build(node, |node, round| {
        let inputs = [&[round.number, round.condition], &round.variables[..]].concat();
        let mut outputs = node.inline(body, &inputs)?;
        let entries = outputs.split_off(1 + count);
        let variables = outputs.split_off(1);
        Ok(Round { condition: outputs[0], variables, entries, ..round })
    })?;
    let stacks = finished.collections.into_iter().map(|collection| stack(node, collection, 0));
    Ok(finished.variables.into_iter().chain(stacks).collect())
}

/// A loop's variable, and what holds for it in every round. It keeps its element type, and is taken
/// to keep its rank where the body declares that one.
fn variable(node: &Node, initial: Value, declared: &ValueType) -> (Value, Fact) {
    let first = node.fact(initial);
    let declared = declared.fact();
    let dtype = first.dtype.or(declared.dtype);
    let rank = first.rank().filter(|&rank| declared.rank() == Some(rank));
    (initial, of_rank(dtype, rank))
}

/// `sequence, others... → sequences...`: runs the body on each tensor of the sequence. It gets the
/// tensor at the same position of each other sequence, and each other tensor whole.
fn map_sequence(node: &mut Node) -> Result<Vec<Value>> {
    let body = node.subgraph("body")?;
    let inputs = node.inputs()?;
    let repeat = Repeat {
        limit: Some(node.op("SequenceLength", &inputs[..1])?),
        condition: None,
        variables: Vec::new(),
        collections: body.outputs.len(),
    };
    let finished = repeat.build(node, |node, round| {
        let pick = |&input: &Value| node.run(ElementOrWhole, &[input, round.number]);
        let elements = Vec::from_iter(inputs.iter().map(pick));
        Ok(Round { entries: node.inline(body, &elements)?, ..round })
    })?;
    Ok(finished.collections.into_iter().map(|collection| collection.sequence).collect())
}

/// `value, position → y`: that tensor of a sequence, or else the tensor itself.
#[derive(Debug)]
struct ElementOrWhole;

impl Routine for ElementOrWhole {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].without_symbols()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let position = usize::try_from(inputs.tensor(1)?.item::<i64>()?)?;
        let tensor = match inputs.get::<Vec<Tensor>>(0) {
            Ok(sequence) => sequence.get(position).context("the sequences differ in length")?,
            Err(_) => inputs.tensor(0)?,
        };
        outputs[0].tensor_mut().copy_from(tensor)
    }
}
