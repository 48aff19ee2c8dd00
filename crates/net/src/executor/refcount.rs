//! Like the sequential executor, but frees each intermediate result after its last use.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use doppio_proto::{NetDef, OperatorDef};
use doppio_workspace::Workspace;

use super::sequential::Sequential;
use super::{Executor, NetType};
use crate::node::Node;

inventory::submit!(NetType { names: &["simple_refcount"], build });

fn build(workspace: &Workspace, def: &NetDef, mut nodes: Vec<Node>) -> Result<Box<dyn Executor>> {
    for (name, position) in last_uses(def) {
        nodes[position].frees.push(workspace.blob(name)?);
    }
    Ok(Box::new(Sequential::new(def, nodes)))
}

/// For each blob that the net writes before it reads, and reads last, the operator that does so.
fn last_uses(def: &NetDef) -> HashMap<&str, usize> {
    // A nested net may use a blob that its operator does not list.
    let nested = def.op.iter().flat_map(OperatorDef::nested_nets).flat_map(NetDef::all_ops);
    let mut kept: HashSet<_> =
        nested.flat_map(|op| &op.input).chain(&def.external_output).collect();
    let mut written = HashSet::new();
    let mut last_uses = HashMap::new();
    for (position, op) in def.op.iter().enumerate() {
        for input in &op.input {
            if !written.contains(input) {
                kept.insert(input);
            } else if !kept.contains(input) {
                last_uses.insert(input.as_str(), position);
            }
        }
        for output in &op.output {
            written.insert(output);
            last_uses.remove(output.as_str());
        }
    }
    last_uses
}
