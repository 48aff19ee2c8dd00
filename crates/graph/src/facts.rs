//! Working out the type and shape of each value, by the rules of the node that computes it.

use doppio_symbolic::Fact;

use crate::{Graph, NodeId, Op, ValueId};

impl Graph {
    /// Works out every fact again, which may tell more once a pass has replaced values.
    pub fn infer_facts(&mut self) {
        self.all_nodes().into_iter().for_each(|node| self.infer_node(node));
    }

    /// Replaces what is known about a value, until its node's facts are next worked out.
    pub fn set_fact(&mut self, value: ValueId, fact: Fact) {
        self.values[value.0].fact = fact.named(value.into());
    }

    /// Works out the facts of one node's outputs from those of its inputs.
    pub fn infer_node(&mut self, id: NodeId) {
        let node = &self[id];
        let inputs = Vec::from_iter(node.operands().iter().map(|&input| &self[input].fact));
        let facts = match node.op {
            // A symbol of a value inside one branch cannot occur in the other, so none gets out.
            Op::If { then, otherwise } => {
                let either = |(&a, &b): (&ValueId, &ValueId)| self[a].fact.either(&self[b].fact);
                self.results(then).iter().zip(self.results(otherwise)).map(either).collect()
            }
            // A loop's variables end as its last test leaves them.
            Op::While { test, .. } => {
                self.results(test).iter().map(|&last| self[last].fact.without_symbols()).collect()
            }
            ref op => op.facts(&inputs, node.outputs.len()),
        };
        let facts = facts.into_iter().chain(std::iter::repeat(Fact::default()));
        for (output, fact) in node.outputs.clone().into_iter().zip(facts) {
            self.set_fact(output, fact);
        }
    }
}
