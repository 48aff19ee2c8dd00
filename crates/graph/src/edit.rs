//! Building and changing a graph. Each edit keeps the lists of users right.

use std::collections::BTreeSet;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_function_registry::__private::Call;
use doppio_function_registry::FuncConfig;
use doppio_symbolic::Fact;

use crate::graph::Block;
use crate::{BlockId, Graph, Node, NodeId, Op, Source, Use, Value, ValueId};

/// A node that is not yet in a graph. The fields are those of a [`Node`].
#[derive(Debug)]
#[expect(missing_docs, reason = "`Node` documents them")]
pub struct NewNode {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub writes_into_last_input: bool,
    pub label: String,
    /// How many more outputs it must have than the one that [`Graph::replace`] uses.
    pub unused_outputs: usize,
}

impl NewNode {
    /// A node with no label.
    pub fn new(op: Op, inputs: impl Into<Vec<ValueId>>) -> Self {
        Self {
            op,
            inputs: inputs.into(),
            writes_into_last_input: false,
            label: String::new(),
            unused_outputs: 0,
        }
    }

    /// A call of the function `name`.
    ///
    /// # Errors
    /// If there is no such function, or it refuses `config`.
    pub fn call(name: &str, config: FuncConfig, inputs: impl Into<Vec<ValueId>>) -> Result<Self> {
        Ok(Self::new(Op::Function(Call::new(name, config)?), inputs))
    }
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// A graph with no inputs, nodes or outputs.
    pub fn new() -> Self {
        let mut graph = Self { values: Vec::new(), nodes: Vec::new(), blocks: Vec::new() };
        graph.add_block();
        graph
    }

    /// An empty block, to be filled and then given to a control node.
    pub fn add_block(&mut self) -> BlockId {
        let block = BlockId(self.blocks.len());
        let end = self.add_node(block, NewNode::new(Op::Yield, []));
        self.blocks.push(Block { parameters: Vec::new(), first: end, end });
        block
    }

    /// Gives a block one more parameter.
    pub fn add_parameter(&mut self, block: BlockId, name: &str, fact: Fact) -> ValueId {
        let value = self.add_value(name, fact, Source::Parameter(block));
        self.blocks[block.0].parameters.push(value);
        value
    }

    /// A fixed value, which any block may read.
    pub fn add_constant(&mut self, name: &str, contents: impl Into<Blob>) -> ValueId {
        let blob = contents.into();
        let fact = blob.tensor().map(Fact::of).unwrap_or_default();
        self.add_value(name, fact, Source::Constant(blob))
    }

    /// Puts a node before `anchor`, with an output for each name, and works out their facts.
    pub fn insert(&mut self, anchor: NodeId, node: NewNode, names: &[impl AsRef<str>]) -> NodeId {
        let Node { block, previous, .. } = self[anchor];
        let id = self.add_node(block, node);
        let add_output = |name| self.add_value(name, Fact::default(), Source::Output(id));
        let outputs = names.iter().map(AsRef::as_ref).map(add_output).collect();
        self.node_mut(id).outputs = outputs;
        self.link(block, previous, id);
        self.link(block, Some(id), anchor);
        self.infer_node(id);
        id
    }

    /// Like [`insert`](Self::insert), for a node with one output, which it returns.
    pub fn insert_one(&mut self, anchor: NodeId, node: NewNode, name: &str) -> ValueId {
        let id = self.insert(anchor, node, &[name]);
        self[id].outputs[0]
    }

    /// Puts `new` in the place of `old`, of which only the first output may be used, and returns
    /// its first output. That keeps the old name, and the node its label.
    pub fn replace(&mut self, old: NodeId, new: NewNode) -> ValueId {
        let replaced = self[old].outputs[0];
        let name = self[replaced].name.clone();
        let label = if new.label.is_empty() { self[old].label.clone() } else { new.label };
        let mut names =
            Vec::from_iter((0..new.unused_outputs).map(|at| format!("{name}/unused{at}")));
        names.insert(0, name);
        let node = self.insert(old, NewNode { label, ..new }, &names);
        let output = self[node].outputs[0];
        self.replace_uses(replaced, output);
        self.remove(old);
        output
    }

    /// Makes every user of `old` read `new`.
    pub fn replace_uses(&mut self, old: ValueId, new: ValueId) {
        for usage in std::mem::take(&mut self.values[old.0].uses) {
            self.node_mut(usage.node).inputs[usage.input] = new;
            self.values[new.0].uses.insert(usage);
        }
    }

    /// Sets what a block gives.
    pub fn set_results(&mut self, block: BlockId, results: Vec<ValueId>) {
        self.set_inputs(self.end(block), results);
    }

    /// Removes a node, with its subgraphs and outputs. A constant that only it read is freed at
    /// once, so that rewriting all the weights of a model never holds them all twice.
    pub fn remove(&mut self, node: NodeId) {
        for block in self[node].op.blocks() {
            Vec::from_iter(self.nodes(block)).into_iter().for_each(|inner| self.remove(inner));
            self.set_results(block, Vec::new());
            let parameters = std::mem::take(&mut self.blocks[block.0].parameters);
            parameters.into_iter().for_each(|parameter| self.remove_value(parameter));
        }
        self.set_inputs(node, Vec::new());
        let removed = self.nodes[node.0].take().expect("a node is removed once");
        self.link(removed.block, removed.previous, removed.next.expect("the end stays"));
        removed.outputs.into_iter().for_each(|output| self.remove_value(output));
    }

    /// Keeps only the outputs of a control node whose flags are set, and drops the matching
    /// results of its blocks. A loop drops those variables altogether.
    pub fn retain_outputs(&mut self, node: NodeId, keep: &[bool]) {
        let is_kept = |position: usize| keep.get(position) != Some(&false);
        let kept = |values: &[ValueId]| {
            Vec::from_iter((0..values.len()).filter(|&at| is_kept(at)).map(|at| values[at]))
        };
        if let Op::While { .. } = self[node].op {
            self.set_inputs(node, kept(&self[node].inputs));
        }
        let mut old = self[node].outputs.clone();
        self.node_mut(node).outputs = kept(&old);
        for block in self[node].op.blocks() {
            self.set_results(block, kept(self.results(block)));
            old.extend(self.parameters(block));
            self.blocks[block.0].parameters = kept(self.parameters(block));
        }
        for (position, value) in old.into_iter().enumerate() {
            if !is_kept(position % keep.len()) {
                self.remove_value(value);
            }
        }
    }

    /// Frees the constants that nothing reads.
    pub fn remove_unused_constants(&mut self) {
        (0..self.values.len()).for_each(|value| self.free_if_unused(ValueId(value)));
    }

    /// The contents of a constant. They may be taken away, to compute with them or to keep them,
    /// but must be put back if the graph is used again.
    pub fn constant_mut(&mut self, value: ValueId) -> Option<&mut Blob> {
        if let Source::Constant(blob) = &mut self.values[value.0].source {
            Some(blob)
        } else {
            None
        }
    }

    fn add_value(&mut self, name: &str, fact: Fact, source: Source) -> ValueId {
        let id = ValueId(self.values.len());
        let fact = fact.named(id.into());
        self.values.push(Value { name: name.to_owned(), fact, source, uses: BTreeSet::new() });
        id
    }

    fn add_node(&mut self, block: BlockId, node: NewNode) -> NodeId {
        let NewNode { op, inputs, writes_into_last_input, label, .. } = node;
        let id = NodeId(self.nodes.len());
        self.nodes.push(Some(Node {
            op,
            inputs: Vec::new(),
            outputs: Vec::new(),
            writes_into_last_input,
            label,
            block,
            previous: None,
            next: None,
        }));
        self.set_inputs(id, inputs);
        id
    }

    fn set_inputs(&mut self, node: NodeId, inputs: Vec<ValueId>) {
        let old = std::mem::replace(&mut self.node_mut(node).inputs, inputs.clone());
        for (input, value) in old.iter().enumerate() {
            self.values[value.0].uses.remove(&Use { node, input });
        }
        for (input, value) in inputs.iter().enumerate() {
            self.values[value.0].uses.insert(Use { node, input });
        }
        old.into_iter().for_each(|value| self.free_if_unused(value));
    }

    /// Makes `next` follow `previous`, or start the block.
    fn link(&mut self, block: BlockId, previous: Option<NodeId>, next: NodeId) {
        match previous {
            Some(previous) => self.node_mut(previous).next = Some(next),
            None => self.blocks[block.0].first = next,
        }
        self.node_mut(next).previous = previous;
    }

    fn free_if_unused(&mut self, value: ValueId) {
        if self.is_constant(value) && self[value].uses.is_empty() {
            self.remove_value(value);
        }
    }

    fn remove_value(&mut self, value: ValueId) {
        self.values[value.0].source = Source::Removed;
    }

    fn node_mut(&mut self, node: NodeId) -> &mut Node {
        self.nodes[node.0].as_mut().expect("a removed node is not used again")
    }
}
