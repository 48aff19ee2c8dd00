//! Which operators must wait for which, and the chains that they form.
//!
//! Two operators depend on each other if they use one blob and at least one of them writes it: the
//! read-after-write, write-after-read and write-after-write hazards of a processor. A partial
//! transitive reduction then drops edges that other paths imply. Finally, an operator that is the
//! only child of its only parent joins that parent's chain, so that a straight run of operators is
//! scheduled once.

use std::collections::HashMap;

use doppio_blob::BlobHandle;
use doppio_proto::NetDef;
use doppio_workspace::Workspace;

use super::task::Task;
use crate::find_operator;
use crate::node::Node;

/// A straight run of operators, on one device.
pub(super) struct Chain {
    pub(super) task: Task,
    pub(super) parent_count: usize,
    pub(super) children: Vec<usize>,
}

/// The chains, in the order of their first operators.
pub(super) fn chains(workspace: &Workspace, def: &NetDef, nodes: Vec<Node>) -> Vec<Chain> {
    let mut parents = hazards(workspace, def, &nodes);
    prune(&mut parents);
    let mut child_counts = vec![0usize; nodes.len()];
    parents.iter().flatten().for_each(|&parent| child_counts[parent] += 1);

    let mut runs = Vec::<Vec<Node>>::new();
    let mut run_of = Vec::<usize>::new();
    for (node, parents) in nodes.into_iter().zip(&parents) {
        let continues = |first: &Node| {
            !first.may_wait() && !node.may_wait() && first.label.device == node.label.device
        };
        let run = match parents[..] {
            [only] if child_counts[only] == 1 && continues(&runs[run_of[only]][0]) => run_of[only],
            _ => runs.len(),
        };
        runs.resize_with(runs.len().max(run + 1), Vec::new);
        runs[run].push(node);
        run_of.push(run);
    }

    let mut chains = Vec::<Chain>::with_capacity(runs.len());
    for (index, run) in runs.into_iter().enumerate() {
        let parents = &parents[run[0].label.position];
        parents.iter().for_each(|&parent| chains[run_of[parent]].children.push(index));
        let task = Task::new(def, run);
        chains.push(Chain { task, parent_count: parents.len(), children: Vec::new() });
    }
    chains
}

#[derive(Default)]
struct Users {
    writer: Option<usize>,
    readers_since: Vec<usize>,
}

/// Each operator's parents, sorted. Blobs are told apart by handle, as two names may share one.
fn hazards(workspace: &Workspace, def: &NetDef, nodes: &[Node]) -> Vec<Vec<usize>> {
    let mut users = HashMap::<BlobHandle, Users>::new();
    let mut last_ordered = None;
    let mut all_parents = Vec::with_capacity(nodes.len());
    for (position, (op, node)) in def.op.iter().zip(nodes).enumerate() {
        let mut parents = Vec::new();
        let controls = op.control_input.iter().filter_map(|name| workspace.find_blob(name));
        for (blob, writes) in controls.map(|blob| (blob, false)).chain(node.blobs()) {
            let users = users.entry(blob).or_default();
            parents.extend(users.writer);
            if writes {
                parents.append(&mut users.readers_since);
                users.writer = Some(position);
            } else {
                users.readers_since.push(position);
            }
        }
        if find_operator(op.r#type()).is_ok_and(|schema| schema.ordered) {
            parents.extend(last_ordered.replace(position));
        }
        parents.retain(|&parent| parent != position);
        parents.sort_unstable();
        parents.dedup();
        all_parents.push(parents);
    }
    all_parents
}

/// Drops edges that another path implies, so that chains grow longer.
///
/// It looks only at the 64 operators before each one, which keeps the time linear.
fn prune(parents: &mut [Vec<usize>]) {
    // Bit `n` stands for the operator `n + 1` positions earlier.
    let mut ancestors = Vec::<u64>::with_capacity(parents.len());
    for (position, parents) in parents.iter_mut().enumerate() {
        let shifted = |bits: u64, by: usize| if by < 64 { bits << by } else { 0 };
        let bit = |parent: usize| shifted(1, position - parent - 1);
        let implied = parents
            .iter()
            .fold(0, |implied, &parent| implied | shifted(ancestors[parent], position - parent));
        parents.retain(|&parent| implied & bit(parent) == 0);
        ancestors.push(parents.iter().fold(implied, |bits, &parent| bits | bit(parent)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_implied_edges_are_pruned() {
        let mut parents = [vec![], vec![0], vec![1], vec![0, 2], vec![0], vec![0, 1, 3, 4]];
        prune(&mut parents);
        assert_eq!(parents, [vec![], vec![0], vec![1], vec![2], vec![0], vec![3, 4]]);
    }
}
