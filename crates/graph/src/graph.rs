//! The graph's storage, and the ways to read it.
//!
//! Values, nodes and blocks live in arenas and refer to each other by id. The nodes of a block form
//! a doubly linked list in the order in which they run, so an edit takes time only for what it
//! touches. Each list ends with a [`Op::Yield`] node, whose inputs are the block's results.

use std::collections::BTreeSet;
use std::ops::Index;

use doppio_blob::Blob;
use doppio_function_registry::__private::Call;
use doppio_symbolic::{Fact, TensorId};
use doppio_tensor::Tensor;

use crate::{BlockId, NodeId, Op, ValueId};

/// Values, and the nodes that compute them. It is indexed by their ids.
#[derive(Debug)]
pub struct Graph {
    pub(crate) values: Vec<Value>,
    /// A removed node leaves `None`, so that no id is used twice.
    pub(crate) nodes: Vec<Option<Node>>,
    pub(crate) blocks: Vec<Block>,
}

/// A tensor, or whatever else a blob can hold.
#[derive(Debug)]
pub struct Value {
    /// What people call it. Several values may have one name.
    pub name: String,
    /// Its type and shape. Nothing in the shape is unknown, as symbols stand for what would be.
    pub fact: Fact,
    /// Where it comes from.
    pub source: Source,
    /// Every input that it is, in the order in which those nodes were made.
    pub uses: BTreeSet<Use>,
}

/// Where a [`Value`] comes from.
#[derive(Debug)]
pub enum Source {
    /// Whoever runs this block gives it. The root's parameters are the graph's inputs.
    Parameter(BlockId),
    /// This node computes it.
    Output(NodeId),
    /// It is fixed. An empty blob stands for a value that some path leaves undefined.
    Constant(Blob),
    /// It is no longer part of the graph.
    Removed,
}

/// One input of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    /// The node.
    pub node: NodeId,
    /// The position among its inputs.
    pub input: usize,
}

/// One operation, with the values that it reads and makes.
#[derive(Debug)]
pub struct Node {
    /// What it does.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<ValueId>,
    /// What it makes.
    pub outputs: Vec<ValueId>,
    /// Whether its last input is no operand, but the memory that it writes a part of its first
    /// output into. Nothing else may read that input.
    pub writes_into_last_input: bool,
    /// The name that the model gave it, for messages.
    pub label: String,
    /// The block that it belongs to.
    pub block: BlockId,
    pub(crate) previous: Option<NodeId>,
    pub(crate) next: Option<NodeId>,
}

/// A sequence of nodes: the whole graph, or one subgraph.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) parameters: Vec<ValueId>,
    pub(crate) first: NodeId,
    pub(crate) end: NodeId,
}

impl Node {
    /// The inputs that its operation takes.
    pub fn operands(&self) -> &[ValueId] {
        &self.inputs[..self.inputs.len() - usize::from(self.writes_into_last_input)]
    }

    /// The function that it calls, if it calls one.
    pub fn call(&self) -> Option<&Call> {
        if let Op::Function(call) = &self.op { Some(call) } else { None }
    }
}

impl Graph {
    /// The outermost block, whose parameters and results are the graph's inputs and outputs.
    pub const ROOT: BlockId = BlockId(0);

    /// What a block is given.
    pub fn parameters(&self, block: BlockId) -> &[ValueId] {
        &self.blocks[block.0].parameters
    }

    /// What a block gives.
    pub fn results(&self, block: BlockId) -> &[ValueId] {
        &self[self.end(block)].inputs
    }

    /// The first node of a block, or its end if it is empty. Inserting before it prepends.
    pub fn start(&self, block: BlockId) -> NodeId {
        self.blocks[block.0].first
    }

    /// The node that ends a block. Inserting before it appends to the block.
    pub fn end(&self, block: BlockId) -> NodeId {
        self.blocks[block.0].end
    }

    /// The nodes of one block in order, without its end.
    pub fn nodes(&self, block: BlockId) -> impl Iterator<Item = NodeId> {
        let Block { first, end, .. } = self.blocks[block.0];
        std::iter::successors(Some(first), |&node| self[node].next).filter(move |&node| node != end)
    }

    /// The nodes of all blocks in order, each after those of its own subgraphs.
    pub fn all_nodes(&self) -> Vec<NodeId> {
        self.nodes_within(Self::ROOT)
    }

    /// Like [`all_nodes`](Self::all_nodes), for one block and those nested in it.
    fn nodes_within(&self, block: BlockId) -> Vec<NodeId> {
        let mut all = Vec::new();
        for node in self.nodes(block) {
            all.extend(self[node].op.blocks().flat_map(|inner| self.nodes_within(inner)));
            all.push(node);
        }
        all
    }

    /// Whether a node has not been removed.
    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes[node.0].is_some()
    }

    /// Every value that has not been removed.
    pub fn all_values(&self) -> impl Iterator<Item = ValueId> {
        let ids = (0..self.values.len()).map(ValueId);
        ids.filter(|&value| !matches!(self[value].source, Source::Removed))
    }

    /// The node that computes a value.
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        if let Source::Output(node) = self[value].source { Some(node) } else { None }
    }

    /// The block in which a value is made. That of a constant is the root.
    pub fn block_of(&self, value: ValueId) -> BlockId {
        match self[value].source {
            Source::Parameter(block) => block,
            Source::Output(node) => self[node].block,
            Source::Constant(_) | Source::Removed => Self::ROOT,
        }
    }

    /// Whether a value is fixed.
    pub fn is_constant(&self, value: ValueId) -> bool {
        matches!(self[value].source, Source::Constant(_))
    }

    /// The tensor of a value, if it is a constant that holds one.
    pub fn tensor(&self, value: ValueId) -> Option<&Tensor> {
        if let Source::Constant(blob) = &self[value].source { blob.downcast_ref() } else { None }
    }

    /// Whether no output of a node after the first is used.
    pub fn only_first_output_is_used(&self, node: NodeId) -> bool {
        self[node].outputs.iter().skip(1).all(|&output| self[output].uses.is_empty())
    }

    /// The values that a node's subgraphs read from outside them.
    pub fn captures(&self, node: NodeId) -> BTreeSet<ValueId> {
        let mut captured = BTreeSet::new();
        for block in self[node].op.blocks() {
            for inner in self.nodes(block).chain([self.end(block)]) {
                let read = self[inner].inputs.iter().copied().chain(self.captures(inner));
                captured.extend(read.filter(|&value| self.block_of(value) != block));
            }
        }
        captured
    }

    /// A value's fact, as in `float32[data.0, 1000]`.
    pub fn describe(&self, value: ValueId) -> String {
        self[value].fact.display(&|TensorId(index)| self.values[index].name.clone()).to_string()
    }
}

#[doc(hidden)] // Users see `ValueId`, as `doppio_onnx::Value`, but no graph.
impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, value: ValueId) -> &Value {
        &self.values[value.0]
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        self.nodes[node.0].as_ref().expect("a removed node is not used again")
    }
}
