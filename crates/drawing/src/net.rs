//! A net as the flow of data between its operators.

use std::collections::HashMap;

use doppio_proto::{NetDef, OperatorDef};

use super::{Graph, Role, abridged};

impl Graph {
    /// A box for each operator, with an arrow from the last writer of each blob that it reads.
    ///
    /// A blob from outside gets a box once it is an operator's first input. Until then, as weights
    /// are, it is only listed in the operators that read it. Control inputs are dashed.
    pub fn of_net(net: &NetDef) -> Self {
        let mut graph = Self::new(net.name());
        let mut writers: HashMap<&str, usize> = HashMap::new();
        for op in &net.op {
            if let Some(first) = op.input.first() {
                writers.entry(first).or_insert_with(|| graph.add(Role::Blob, first, &[]));
            }
            let outside = op.input.iter().filter(|name| !writers.contains_key(name.as_str()));
            let node =
                graph.add(Role::Operator, op.r#type(), &details(op, outside.cloned().collect()));

            let mut sources = Vec::new();
            for (names, dashed) in [(&op.input, false), (&op.control_input, true)] {
                let known = names.iter().filter_map(|name| writers.get(name.as_str()));
                sources.extend(known.map(|&source| (source, dashed)));
            }
            sources.sort_unstable();
            sources.dedup_by_key(|&mut (source, _)| source);
            sources.into_iter().for_each(|(source, dashed)| graph.connect(source, node, dashed));
            writers.extend(op.output.iter().map(|name| (name.as_str(), node)));
        }
        for name in &net.external_output {
            if let Some(writer) = writers.remove(name.as_str()) {
                let node = graph.add(Role::Blob, name, &[]);
                graph.connect(writer, node, false);
            }
        }
        graph
    }
}

fn details(op: &OperatorDef, outside: Vec<String>) -> Vec<String> {
    let nested = op.arg.iter().filter_map(|arg| {
        Some(format!("{}: {} operators", arg.name(), arg.n.as_ref()?.all_ops().count()))
    });
    let outputs = op.output.iter().map(|name| format!("→ {name}"));
    [abridged(outside, 4), abridged(nested.collect(), 4), abridged(outputs.collect(), 4)].concat()
}
