//! Replaces attention that is spelled out with its one function.
//!
//! Exporters differ in where they scale, how they mask and whether they guard against NaN. So this is
//! no single pattern: it starts from the product with the values, and peels off one step after another
//! until it comes to the product of the queries and the keys.

pub(super) mod heads;

use anyhow::Result;
use doppio_function_registry::FuncConfig;
use doppio_graph::{Graph, NewNode, Node, NodeId, Op, ValueId};
use doppio_signatures::linear::BatchMatMul;
use doppio_tensor::{DType, Tensor};

use super::parts::{made_by, scalar, transpose};

/// Adding a number up to this one to a score gives that number, as putting it in the score's place does.
const SWAMPING: f32 = -1e30;

/// The most steps between the scores and their softmax.
const MAX_STEPS: usize = 6;

pub(super) fn fuse(graph: &mut Graph) -> Result<()> {
    for root in graph.all_nodes() {
        if let Some(attention) = Spelling::ending_in(graph, root) {
            attention.replace(graph, root)?;
        }
    }
    Ok(())
}

/// `softmax(scale q k + masks) v`.
struct Spelling {
    scores: Scores,
    values: ValueId,
    rank: usize,
    guards_against_nan: bool,
}

struct Scores {
    queries: ValueId,
    keys: ValueId,
    /// Whether each key is a row of `keys`, and not a column.
    keys_are_rows: bool,
    scale: f32,
    masks: Vec<Mask>,
}

enum Mask {
    Added(ValueId),
    /// A `Where`, and which of its inputs is the scores. The other is a swamping number.
    Filled(Op, [ValueId; 3], usize),
}

/// Reads the steps of one block, whose tensors have one rank.
struct Peeler<'a> {
    graph: &'a Graph,
    root: &'a Node,
    rank: usize,
}

impl Spelling {
    fn ending_in(graph: &Graph, root: NodeId) -> Option<Self> {
        let root = &graph[root];
        root.op.signature::<BatchMatMul>().filter(|product| product.transposed == [false; 2])?;
        let [weights, values] = root.inputs[..] else { return None };
        let rank = graph[values].fact.rank().filter(|rank| matches!(rank, 3 | 4))?;
        let peeler = Peeler { graph, root, rank };
        let guarded = peeler.guarded(weights);
        let softmax = match guarded {
            Some(weights) => peeler.step(weights, "Softmax", 2)?,
            None => peeler.step(weights, "Softmax", 1)?,
        };
        let axis = softmax.call()?.config().get_or("axis", 1i64).ok()?;
        let scores = peeler.scores(softmax.inputs[0], MAX_STEPS)?;
        let is_last = axis == -1 || axis == rank as i64 - 1;
        let is_attention = is_last && scores.scale.is_finite() && peeler.is_operand(values);
        is_attention.then_some(Self { scores, values, rank, guards_against_nan: guarded.is_some() })
    }

    fn replace(self, graph: &mut Graph, root: NodeId) -> Result<()> {
        let Scores { queries, mut keys, keys_are_rows, scale, masks } = self.scores;
        let name = graph[graph[root].outputs[0]].name.clone();
        if !keys_are_rows {
            let mut axes = Vec::from_iter(0..self.rank);
            axes[self.rank - 2..].reverse();
            keys = graph.insert_one(root, transpose(keys, &axes)?, &format!("{name}/keys"));
        }
        let mut inputs = vec![queries, keys, self.values];
        let name = format!("{name}/mask");
        for mask in masks {
            let mut mask = mask.to_added(graph, root, &name);
            if inputs.len() > 3 {
                let sum = NewNode::call("Add", FuncConfig::new(), [inputs.remove(3), mask])?;
                mask = graph.insert_one(root, sum, &name);
            }
            inputs.push(mask);
        }
        let guard = if self.guards_against_nan { "nan" } else { "none" };
        let config = FuncConfig::new().with("scale", scale)?.with("guard", guard)?;
        graph.replace(root, NewNode::call("Attention", config.with("broadcasts", true)?, inputs)?);
        Ok(())
    }
}

impl Mask {
    fn to_added(&self, graph: &mut Graph, anchor: NodeId, name: &str) -> ValueId {
        match *self {
            Self::Added(mask) => mask,
            Self::Filled(ref choice, mut inputs, scores) => {
                inputs[scores] = graph.add_constant(name, Tensor::scalar(0.0f32));
                graph.insert_one(anchor, NewNode::new(choice.clone(), inputs), name)
            }
        }
    }
}

impl<'a> Peeler<'a> {
    /// The node that makes `value`, if it is so named and only the next step reads it, so many times.
    fn step(&self, value: ValueId, name: &str, readers: usize) -> Option<&'a Node> {
        let node = made_by(self.graph, value, name)?;
        (self.graph[value].uses.len() == readers && node.block == self.root.block).then_some(node)
    }

    fn is_operand(&self, value: ValueId) -> bool {
        let fact = &self.graph[value].fact;
        fact.rank() == Some(self.rank) && fact.dtype == Some(DType::F32)
    }

    /// Whether it adds no axes to what it is broadcast against.
    fn fits(&self, value: ValueId) -> bool {
        self.graph[value].fact.rank().is_some_and(|rank| rank <= self.rank)
    }

    /// The `x` of `where(isnan(x), 0, x)`.
    fn guarded(&self, value: ValueId) -> Option<ValueId> {
        let [flags, zero, x] = self.step(value, "Where", 1)?.inputs[..] else { return None };
        let is_guard = self.step(flags, "IsNaN", 1)?.inputs == [x] && self.fits(zero);
        (is_guard && scalar(self.graph, zero) == Some(0.0)).then_some(x)
    }

    /// The `x` and the number of `x * number` or `x / (1 / number)`.
    fn scaled(&self, value: ValueId) -> Option<(ValueId, f32)> {
        let number = |value| scalar(self.graph, value).filter(|_| self.fits(value));
        if let Some(product) = made_by(self.graph, value, "Mul") {
            let [a, b] = product.inputs[..] else { return None };
            return number(b).map(|factor| (a, factor)).or(number(a).map(|factor| (b, factor)));
        }
        let [x, divisor] = made_by(self.graph, value, "Div")?.inputs[..] else { return None };
        Some((x, number(divisor)?.recip()))
    }

    fn scores(&self, value: ValueId, steps: usize) -> Option<Scores> {
        let node = &self.graph[self.graph.producer(value)?];
        let steps = steps.checked_sub(1)?;
        self.step(value, node.op.name(), 1)?;
        if let Some((x, factor)) = self.scaled(value) {
            let scores = self.scores(x, steps).filter(|scores| scores.masks.is_empty())?;
            return Some(Scores { scale: scores.scale * factor, ..scores });
        }
        let masked = |scores: usize, mask: Mask| {
            let mut scores = self.scores(node.inputs[scores], steps)?;
            // A fill would hide what was added before it, which matters if it hides every key.
            let is_additive = matches!(mask, Mask::Added(_)) || scores.masks.is_empty();
            scores.masks.push(mask);
            is_additive.then_some(scores)
        };
        match (node.op.name(), &node.inputs[..]) {
            ("Add", &[a, b]) if node.op.properties().commutative => {
                let sides = [(0, b), (1, a)].into_iter().filter(|&(_, mask)| self.fits(mask));
                sides.into_iter().find_map(|(scores, mask)| masked(scores, Mask::Added(mask)))
            }
            ("Where", &[flags, a, b]) => {
                let swamps = |fill| {
                    self.fits(fill) && scalar(self.graph, fill).is_some_and(|fill| fill <= SWAMPING)
                };
                let scores = if swamps(b) { Some(1) } else { swamps(a).then_some(2) };
                let scores = scores.filter(|_| self.fits(flags))?;
                masked(scores, Mask::Filled(node.op.clone(), [flags, a, b], scores))
            }
            _ => self.product(node),
        }
    }

    fn product(&self, node: &Node) -> Option<Scores> {
        let [false, keys_are_rows] = node.op.signature::<BatchMatMul>()?.transposed else {
            return None;
        };
        let unscaled = |operand: ValueId| {
            let scaled = self.scaled(operand).filter(|&(x, _)| self.is_operand(x));
            self.is_operand(operand).then(|| scaled.unwrap_or((operand, 1.0)))
        };
        let (queries, query_scale) = unscaled(node.inputs[0])?;
        let (keys, key_scale) = unscaled(node.inputs[1])?;
        Some(Scores {
            queries,
            keys,
            keys_are_rows,
            scale: query_scale * key_scale,
            masks: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn only_a_softmax_over_the_keys_that_nothing_else_reads_is_attention() {
        for (axis, outputs, fuses) in
            [(2, &["y"][..], true), (1, &["y"], false), (2, &["y", "weights"], false)]
        {
            let mut model = Model::new(&[2, 5, 4]);
            model.op("Transpose", ["x"], "rows").set_arg("axes", [1, 0, 2]);
            model.op("Tanh", ["rows"], "rows");
            model.dense("rows", "rows", [3, 4]).set_arg("axis", -1);
            model.op("BatchMatMul", ["rows", "rows"], "scores").set_arg("trans_b", 1);
            let mask = model.constant(&[2, 2]);
            model.op("Add", [&mask, "scores"], "scores");
            model.op("Softmax", ["scores"], "weights").set_arg("axis", axis);
            model.op("BatchMatMul", ["weights", "rows"], "y");
            let types = model.optimized_types(outputs);
            assert_eq!(types.contains(&"Attention".into()), fuses, "{types:?}");
        }
    }
}
