//! How long the values of a block are needed, and which may be overwritten by their last reader.

use std::collections::HashMap;

use doppio_graph::{BlockId, Graph, NodeId, Op, ValueId};

/// Positions count the nodes of one block. A subgraph reads at the position of its control node.
pub(super) struct Lifetimes {
    positions: HashMap<NodeId, usize>,
    last_reads: HashMap<ValueId, usize>,
}

impl Lifetimes {
    pub(super) fn of(graph: &Graph, block: BlockId) -> Self {
        let mut positions = HashMap::new();
        let mut last_reads = HashMap::new();
        for (position, node) in graph.nodes(block).chain([graph.end(block)]).enumerate() {
            positions.insert(node, position);
            last_reads.extend(reads(graph, node).map(|value| (value, position)));
        }
        Self { positions, last_reads }
    }

    /// Whether neither `node` nor any after it reads `value`.
    pub(super) fn ends_before(&self, value: ValueId, node: NodeId) -> bool {
        self.last_reads.get(&value).is_none_or(|&last| last < self.positions[&node])
    }

    /// Whether no node after `node` reads `value`.
    pub(super) fn ends_by(&self, value: ValueId, node: NodeId) -> bool {
        self.last_reads.get(&value).is_none_or(|&last| last <= self.positions[&node])
    }

    /// The input that the first output of `id` can take the place of, whatever the shapes are.
    pub(super) fn overwritable(&self, graph: &Graph, id: NodeId) -> Option<ValueId> {
        let node = &graph[id];
        let properties = node.op.properties();
        let input = *node.operands().get(properties.overwrites?)?;
        let old = &graph[input].fact;
        let new = &graph[*node.outputs.first()?].fact;
        let resizes = properties.view || matches!(node.op, Op::Routine(_));
        let fits = resizes || (old.dtype == new.dtype && old.has_shape_of(new));
        let is_read_once = node.inputs.iter().filter(|&&other| other == input).count() == 1;
        let is_local = graph.block_of(input) == node.block;
        (fits && is_read_once && is_local && self.ends_by(input, id)).then_some(input)
    }
}

/// What a node and its subgraphs read.
pub(super) fn reads(graph: &Graph, node: NodeId) -> impl Iterator<Item = ValueId> {
    graph[node].inputs.iter().copied().chain(graph.captures(node))
}
