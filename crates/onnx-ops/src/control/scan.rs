//! `Scan`: a loop over the slices of some tensors, which carries a state and stacks its results.

use doppio_onnx_import::GraphDef;

use super::repeat::{Collection, Repeat, Round, stack};
use crate::prelude::*;

register_operator! {
    Scan = scan, inputs: 1.., since: 9;
    Scan = scan_batch, inputs: 2.., since: 8, until: 8;
}

/// Along which axis, and in which direction, a tensor is read or written.
#[derive(Clone, Copy)]
struct Walk {
    axis: i64,
    is_reversed: bool,
}

struct Scan<'a> {
    body: &'a GraphDef,
    states: usize,
    reads: Vec<Walk>,
    writes: Vec<Walk>,
}

impl<'a> Scan<'a> {
    /// `directions` is the attribute with those of the inputs.
    fn new(node: &Node<'a>, input_count: usize, directions: &str) -> Result<Self> {
        let body = node.subgraph("body")?;
        let scanned: usize = node.attr("num_scan_inputs")?;
        ensure!(
            (1..=input_count).contains(&scanned),
            "cannot scan {scanned} of {input_count} inputs"
        );
        let states = input_count - scanned;
        let stacked = body.outputs.len().checked_sub(states).context("the body lacks a state")?;
        Ok(Self {
            body,
            states,
            reads: walks(node, "scan_input_axes", directions, scanned)?,
            writes: walks(node, "scan_output_axes", "scan_output_directions", stacked)?,
        })
    }

    fn build(&self, node: &mut Node, inputs: &[Value]) -> Result<Vec<Value>> {
        let (states, scanned) = inputs.split_at(self.states);
        let axes = self.reads.iter().map(|walk| walk.axis).collect();
        let length = node.run(CommonLength { axes }, scanned);
        let variables = states.iter().map(|&state| (state, node.fact(state).like())).collect();
        let repeat = Repeat {
            limit: Some(length),
            condition: None,
            variables,
            collections: self.writes.len(),
        };
        let finished = repeat.build(node, |node, round| {
            let mut inputs = round.variables.clone();
            for (&tensor, &walk) in scanned.iter().zip(&self.reads) {
                inputs.push(slice(node, tensor, walk, round.number)?);
            }
            let mut variables = node.inline(self.body, &inputs)?;
            let entries = variables.split_off(self.states);
            Ok(Round { variables, entries, ..round })
        })?;

        let finish = |(mut collection, walk): (Collection, &Walk)| {
            if walk.is_reversed {
                collection.sequence = node.run(ReverseOrder, &[collection.sequence]);
            }
            stack(node, collection, walk.axis)
        };
        let stacks = finished.collections.into_iter().zip(&self.writes).map(finish);
        Ok(finished.variables.into_iter().chain(stacks).collect())
    }
}

fn walks(node: &Node, axes: &str, directions: &str, count: usize) -> Result<Vec<Walk>> {
    let list = |name| {
        let list: Vec<i64> = node.attr_or(name, vec![0; count])?;
        ensure!(list.len() == count, "attribute `{name}`: expected {count} items, found {list:?}");
        Ok(list)
    };
    let pairs = list(axes)?.into_iter().zip(list(directions)?);
    Ok(pairs.map(|(axis, direction)| Walk { axis, is_reversed: direction != 0 }).collect())
}

fn slice(node: &mut Node, tensor: Value, walk: Walk, mut index: Value) -> Result<Value> {
    if walk.is_reversed {
        let last = node.constant(Tensor::scalar(-1i64));
        index = node.op("Sub", &[last, index])?;
    }
    node.op_with("Gather", &[tensor, index], &[("axis", walk.axis.into())])
}

fn scan(node: &mut Node) -> Result<Vec<Value>> {
    let inputs = node.inputs()?;
    Scan::new(node, inputs.len(), "scan_input_directions")?.build(node, &inputs)
}

/// In its first version every input and output has a leading axis, each entry of which is one scan.
fn scan_batch(node: &mut Node) -> Result<Vec<Value>> {
    ensure!(node.optional_input(0).is_none(), "`sequence_lens` is not supported");
    let inputs = node.operands().split_off(1);
    let scan = Scan::new(node, inputs.len(), "directions")?;
    let limit = Some(node.run(CommonLength { axes: vec![0; inputs.len()] }, &inputs));
    let collections = scan.body.outputs.len();
    let repeat = Repeat { limit, condition: None, variables: Vec::new(), collections };
    let finished = repeat.build(node, |node, round| {
        let entry = |&input: &Value| node.op("Gather", &[input, round.number]);
        let inputs = inputs.iter().map(entry).collect::<Result<Vec<_>>>()?;
        Ok(Round { entries: scan.build(node, &inputs)?, ..round })
    })?;
    Ok(finished.collections.into_iter().map(|collection| stack(node, collection, 0)).collect())
}

/// `tensors... → length`: the size that they all have along their axes.
#[derive(Debug)]
struct CommonLength {
    axes: Vec<i64>,
}

impl Routine for CommonLength {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::I64, Shape::new())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let length = |(index, &axis): (usize, &i64)| {
            let tensor = inputs.tensor(index)?;
            Ok(tensor.shape()[resolve_axis(axis, tensor.rank())?])
        };
        let lengths = self.axes.iter().enumerate().map(length).collect::<Result<Shape>>()?;
        let agree = lengths.iter().all(|&length| length == lengths[0]);
        ensure!(agree, "the scanned inputs have different lengths: {lengths:?}");
        outputs[0].tensor_mut().assign(&[], &[lengths[0] as i64])
    }
}

/// `sequence → sequence`: the last tensor first.
#[derive(Debug)]
struct ReverseOrder;

impl Routine for ReverseOrder {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(inputs[0].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        outputs[0].set(Vec::from_iter(inputs.get::<Vec<Tensor>>(0)?.iter().rev().cloned()));
        Ok(())
    }
}
