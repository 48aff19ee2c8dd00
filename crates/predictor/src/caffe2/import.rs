//! Turns nets into a graph, in which each value is assigned once.
//!
//! The importer keeps the latest value of each name. The names that an `If` may write become its
//! outputs, with the old value as the result of a branch that leaves one alone. The names that a
//! `While` may write become its variables.

use std::collections::HashMap;

use doppio_graph::{BlockId, Graph, NewNode, Op, ValueId};
use doppio_proto::{NetDef, OperatorDef};
use doppio_symbolic::Fact;

use super::control::Control;
use super::operator::{Operator, to_op};

/// Adds the value that a name has before any net runs.
type InitialValue<'a> = Box<dyn FnMut(&mut Graph, &str) -> ValueId + 'a>;

pub(crate) struct Importer<'a> {
    pub(crate) graph: Graph,
    latest: HashMap<String, ValueId>,
    initial: HashMap<String, ValueId>,
    add_initial: InitialValue<'a>,
}

impl<'a> Importer<'a> {
    /// `add_initial` is called once for each name that is read before it is written.
    pub(crate) fn new(add_initial: impl FnMut(&mut Graph, &str) -> ValueId + 'a) -> Self {
        Self {
            graph: Graph::new(),
            latest: HashMap::new(),
            initial: HashMap::new(),
            add_initial: Box::new(add_initial),
        }
    }

    /// Adds the operators of a net after those so far.
    pub(crate) fn append(&mut self, net: NetDef) {
        self.fill(Graph::ROOT, net);
    }

    /// What a name stands for now.
    pub(crate) fn value_of(&mut self, name: &str) -> ValueId {
        if let Some(&value) = self.latest.get(name).or_else(|| self.initial.get(name)) {
            return value;
        }
        let value = (self.add_initial)(&mut self.graph, name);
        self.initial.insert(name.to_owned(), value);
        value
    }

    /// Makes a name stand for a new input of the graph.
    pub(crate) fn declare(&mut self, name: &str, fact: Fact) -> ValueId {
        let value = self.graph.add_parameter(Graph::ROOT, name, fact);
        self.latest.insert(name.to_owned(), value);
        value
    }

    /// The graph, and the last value of each name that was written or declared.
    pub(crate) fn into_values(self) -> (Graph, HashMap<String, ValueId>) {
        (self.graph, self.latest)
    }

    /// The graph whose results are the last values of `outputs`.
    pub(crate) fn finish(mut self, outputs: &[String]) -> Graph {
        let results = self.values_of(outputs);
        let mut graph = self.graph;
        graph.set_results(Graph::ROOT, results);
        // Only now is it known which operators are wanted for their first output alone.
        for node in graph.all_nodes() {
            let call = Operator::of(&graph[node].op).and_then(Operator::first_output);
            if let Some(call) = call.filter(|_| graph.only_first_output_is_used(node)) {
                let function = NewNode::new(Op::Function(call.clone()), &graph[node].inputs[..]);
                graph.replace(node, function);
            }
        }
        graph
    }

    fn values_of(&mut self, names: &[String]) -> Vec<ValueId> {
        names.iter().map(|name| self.value_of(name)).collect()
    }

    fn bind(&mut self, names: &[String], values: &[ValueId]) {
        self.latest.extend(names.iter().cloned().zip(values.iter().copied()));
    }

    fn fill(&mut self, block: BlockId, net: NetDef) {
        for mut op in net.op {
            let label = op.name().to_owned();
            let (node, written) = match Control::of(&op).map(Control::written) {
                Some(written) if op.r#type() == "If" => (self.branch(op, &written), written),
                Some(written) => (self.repeat(op, &written), written),
                None => {
                    // The device option holds the seed of a random operator.
                    op.device_option = op.device_option.or_else(|| net.device_option.clone());
                    let inputs = self.values_of(&op.input);
                    let written = op.output.clone();
                    (NewNode::new(to_op(op), inputs), written)
                }
            };
            let end = self.graph.end(block);
            let node = self.graph.insert(end, NewNode { label, ..node }, &written);
            self.bind(&written, &self.graph[node].outputs.clone());
        }
    }

    fn branch(&mut self, mut op: OperatorDef, written: &[String]) -> NewNode {
        let condition = self.value_of(&op.input[0]);
        let before = self.values_of(written);
        let [then, otherwise] = ["then_net", "else_net"].map(|name| {
            let block = self.graph.add_block();
            self.bind(written, &before);
            self.fill(block, take_net(&mut op, name));
            let results = self.values_of(written);
            self.graph.set_results(block, results);
            block
        });
        NewNode::new(Op::If { then, otherwise }, [condition])
    }

    fn repeat(&mut self, mut op: OperatorDef, variables: &[String]) -> NewNode {
        let before = self.values_of(variables);
        let condition = op.input[0].clone();
        let parts = [("cond_net", Some(&condition)), ("loop_net", None)];
        let [test, body] = parts.map(|(name, condition)| {
            let block = self.graph.add_block();
            let add = |name: &String| self.graph.add_parameter(block, name, Fact::default());
            let parameters = Vec::from_iter(variables.iter().map(add));
            self.bind(variables, &parameters);
            self.fill(block, take_net(&mut op, name));
            let results = variables.iter().chain(condition).map(|name| self.value_of(name));
            let results = results.collect();
            self.graph.set_results(block, results);
            block
        });
        NewNode::new(Op::While { test, body }, before)
    }
}

/// The net in an argument, or an empty one.
fn take_net(op: &mut OperatorDef, name: &str) -> NetDef {
    let argument = op.arg.iter_mut().find(|argument| argument.name() == name);
    argument.and_then(|argument| argument.n.take()).unwrap_or_default()
}
