//! Lets values whose lifetimes do not overlap take turns in one buffer, matching them by size.
//!
//! This is linear scan allocation with a best fit. The nodes are visited in order, each result takes
//! the smallest free buffer that holds it, and a buffer is free again after its value's last reader.
//!
//! Sizes come from the symbolic shapes, with a nominal value for each symbol. They only guide the
//! choice: a buffer grows to the most that it is ever asked to hold. So one plan serves every input
//! shape, and a new shape costs no planning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use doppio_graph::{BlockId, Graph, Node, NodeId, ValueId};
use doppio_symbolic::Dim;
use doppio_tensor::DType;

use super::Homes;
use super::lifetimes::{Lifetimes, reads};

/// What stands for a size that only a run will tell.
const NOMINAL_SIZE: i64 = 256;

/// A value leaves a buffer that is over this many times its size to one that can fill it.
const MAX_SLACK: u64 = 16;

/// Returns a buffer's number for each value that a pure node computes. `stays` tells the nodes
/// whose results must outlive the run.
pub(crate) fn share_buffers(
    graph: &Graph,
    homes: &Homes,
    stays: impl Fn(NodeId) -> bool,
) -> Vec<(ValueId, usize)> {
    let is_shared = |value| {
        let node = graph.producer(homes.of(value));
        node.is_some_and(|node| graph[node].op.is_pure() && !stays(node))
    };
    let mut scan = Scan {
        graph,
        is_shared: &is_shared,
        sizes: HashMap::new(),
        live: HashMap::new(),
        free: FreeList::default(),
        plan: Vec::new(),
    };
    scan.block(Graph::ROOT);
    scan.plan
}

struct Scan<'a> {
    graph: &'a Graph,
    is_shared: &'a dyn Fn(ValueId) -> bool,
    sizes: HashMap<ValueId, u64>,
    live: HashMap<ValueId, Buffer>,
    free: FreeList,
    plan: Vec<(ValueId, usize)>,
}

impl Scan<'_> {
    fn block(&mut self, block: BlockId) {
        let graph = self.graph;
        let lifetimes = Lifetimes::of(graph, block);
        for id in graph.nodes(block) {
            let node = &graph[id];
            node.op.blocks().for_each(|inner| self.block(inner));
            let mut overwritten = match node.writes_into_last_input {
                true => node.inputs.last().copied(),
                false => lifetimes.overwritable(graph, id),
            };
            for &output in &node.outputs {
                self.place(node, output, overwritten.take());
            }
            for value in node.outputs.iter().copied().chain(reads(graph, id)) {
                if graph.block_of(value) == block && lifetimes.ends_by(value, id) {
                    self.release(value);
                }
            }
        }
        let results = graph.results(block).iter().filter(|&&value| graph.block_of(value) == block);
        results.for_each(|&value| self.release(value));
    }

    fn place(&mut self, node: &Node, output: ValueId, overwritten: Option<ValueId>) {
        let size = self.estimate(node, output);
        self.sizes.insert(output, size);
        if (self.is_shared)(output) {
            let inherited = overwritten.and_then(|input| self.live.remove(&input));
            let buffer = inherited.unwrap_or_else(|| self.free.take(is_quantized(node), size));
            self.live.insert(output, buffer);
            self.plan.push((output, buffer.number));
        }
    }

    fn release(&mut self, value: ValueId) {
        if let Some(buffer) = self.live.remove(&value) {
            self.free.give(buffer);
        }
    }

    /// The nominal bytes of a result. One of unknown rank counts as its largest input.
    fn estimate(&self, node: &Node, output: ValueId) -> u64 {
        let fact = &self.graph[output].fact;
        let Some(dims) = fact.ranked() else {
            let inputs = node.inputs.iter().filter_map(|input| self.sizes.get(input));
            return inputs.copied().max().unwrap_or(NOMINAL_SIZE.pow(2).unsigned_abs());
        };
        let nominal = |dim: &Dim| dim.evaluate(&|_| Some(NOMINAL_SIZE)).unwrap_or(i64::MAX).max(1);
        let element = fact.dtype.unwrap_or(DType::F32).size() as u64;
        dims.iter().map(|dim| nominal(dim).unsigned_abs()).fold(element, u64::saturating_mul)
    }
}

/// A blob that alternated between plain and quantized tensors would lose its memory each time.
fn is_quantized(node: &Node) -> bool {
    node.op.name().starts_with("Int8") && node.op.name() != "Int8Dequantize"
}

#[derive(Clone, Copy)]
struct Buffer {
    number: usize,
    size: u64,
    is_quantized: bool,
}

#[derive(Default)]
struct FreeList {
    /// By kind, then by size, and then the most recently freed first, as it may still be in cache.
    buffers: BTreeMap<(bool, u64, Reverse<usize>), Buffer>,
    made: usize,
    freed: usize,
}

impl FreeList {
    /// The smallest buffer that holds `size`, or else the largest that can grow to it, or a new one.
    fn take(&mut self, is_quantized: bool, size: u64) -> Buffer {
        let newest = |size| (is_quantized, size, Reverse(usize::MAX));
        let oldest = |size| (is_quantized, size, Reverse(0));
        let fitting =
            self.buffers.range(newest(size)..=oldest(size.saturating_mul(MAX_SLACK))).next();
        let smaller = || self.buffers.range(newest(0)..newest(size)).next_back();
        let key = fitting.or_else(smaller).map(|(&key, _)| key);
        let buffer = key.and_then(|key| self.buffers.remove(&key)).unwrap_or_else(|| {
            self.made += 1;
            Buffer { number: self.made - 1, size, is_quantized }
        });
        Buffer { size: buffer.size.max(size), ..buffer }
    }

    fn give(&mut self, buffer: Buffer) {
        self.freed += 1;
        self.buffers.insert((buffer.is_quantized, buffer.size, Reverse(self.freed)), buffer);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Model;

    #[test]
    fn a_chain_of_activations_uses_one_buffer() {
        let mut model = Model::new(&[8]);
        model.op("Relu", ["x"], "0");
        for step in 1..50 {
            model.op("Relu", [&*(step - 1).to_string()], &step.to_string());
        }
        assert_eq!(model.buffers(&["49"]).len(), 1);
    }

    #[test]
    fn a_value_that_is_read_later_is_not_overwritten() {
        let mut model = Model::new(&[2, 3]);
        model.op("Tanh", ["x"], "early");
        model.op("Exp", ["early"], "y");
        for _ in 0..5 {
            model.op("Transpose", ["y"], "y");
            model.op("Transpose", ["y"], "y");
        }
        model.op("Mul", ["y", "early"], "y");
        assert_eq!(model.buffers(&["y"]).len(), 3);
    }

    #[test]
    fn a_large_value_takes_the_large_buffer_even_if_a_small_one_was_freed_last() {
        let mut model = Model::new(&[2, 4]);
        model.dense("x", "large", [400, 4]);
        model.dense("x", "small", [50, 4]);
        model.concat(&["large", "small"], "joined");
        model.dense("joined", "large again", [400, 450]);
        model.dense("joined", "small again", [50, 450]);
        let buffers = model.buffers(&["large again", "small again"]);
        assert_eq!(
            buffers,
            [&["large", "large again"][..], &["small", "small again"], &["joined"]]
        );
    }
}
