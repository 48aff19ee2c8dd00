//! Which values are kept in one blob.
//!
//! A loop's variable is one blob from before the loop to after it, and so is each output of a
//! branch. A node that computes a block's result writes straight into that blob where nothing still
//! needs its old contents, which saves a copy. Compilers call this coalescing.

use std::collections::HashMap;

use doppio_graph::{BlockId, Graph, NodeId, ValueId};

use super::lifetimes::Lifetimes;

/// For each value, the one whose blob it uses.
#[derive(Debug, Default)]
pub(crate) struct Homes(HashMap<ValueId, ValueId>);

impl Homes {
    pub(crate) fn new(graph: &Graph) -> Self {
        let mut homes = Self::default();
        // Backwards, so that the home of a node's outputs is settled before it is handed on.
        for id in graph.all_nodes().into_iter().rev() {
            let node = &graph[id];
            if node.writes_into_last_input {
                homes.join(node.inputs[node.inputs.len() - 1], node.outputs[0]);
            }
            node.op.blocks().for_each(|block| homes.coalesce(graph, block, id));
        }
        homes
    }

    /// The value whose blob `value` uses, which is usually itself.
    pub(crate) fn of(&self, value: ValueId) -> ValueId {
        self.0.get(&value).copied().unwrap_or(value)
    }

    fn join(&mut self, value: ValueId, host: ValueId) {
        let home = self.of(host);
        self.0.entry(value).or_insert(home);
    }

    fn coalesce(&mut self, graph: &Graph, block: BlockId, control: NodeId) {
        let lifetimes = Lifetimes::of(graph, block);
        let pairs = graph[control].outputs.iter().zip(graph.results(block));
        for (position, (&output, &result)) in pairs.enumerate() {
            let old = graph.parameters(block).get(position).copied();
            old.into_iter().for_each(|old| self.join(old, output));

            let Some(maker) = graph.producer(result).filter(|&maker| graph[maker].block == block)
            else {
                continue;
            };
            // Any other operator may keep state in its output.
            let op = &graph[maker].op;
            let overwrites_whole = op.is_pure() || op.blocks().next().is_some();
            let may_replace = |old| {
                let in_place = lifetimes.overwritable(graph, maker) == Some(old)
                    && graph[maker].outputs[0] == result;
                let starts_earlier = graph[maker].writes_into_last_input;
                !starts_earlier && (in_place || lifetimes.ends_before(old, maker))
            };
            if overwrites_whole && old.is_none_or(may_replace) {
                self.join(result, output);
            }
        }
    }
}
