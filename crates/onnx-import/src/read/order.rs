//! Puts each node after those that it reads, as the format demands but not every writer does.
//!
//! This is Kahn's algorithm, which here always takes the first node that is ready. Nodes that are
//! in order therefore stay as they are.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use crate::definition::NodeDef;

/// `given` has the names that need no node: inputs and initializers.
pub(super) fn sort(nodes: Vec<NodeDef>, given: &HashSet<&str>) -> Result<Vec<NodeDef>> {
    let order = order(&nodes, given)?;
    let mut nodes = Vec::from_iter(nodes.into_iter().map(Some));
    Ok(order.into_iter().filter_map(|index| nodes[index].take()).collect())
}

fn order(nodes: &[NodeDef], given: &HashSet<&str>) -> Result<Vec<usize>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()) {
            let is_new = producers.insert(name, index).is_none() && !given.contains(name);
            ensure!(is_new, "`{name}` is defined twice, the second time by {}", node.describe());
        }
    }
    let sources =
        |index: usize| nodes[index].reads().filter_map(|name| producers.get(name).copied());

    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waiting = vec![0; nodes.len()];
    for (index, count) in waiting.iter_mut().enumerate() {
        for source in sources(index) {
            readers[source].push(index);
            *count += 1;
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&at| waiting[at] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }

    // Each node that still waits does so for another, so following them leads into a cycle.
    let is_stuck = |&index: &usize| waiting[index] > 0;
    let mut seen = HashSet::new();
    let first = (0..nodes.len()).find(is_stuck);
    let mut path = std::iter::successors(first, |&index| sources(index).find(is_stuck));
    if let Some(index) = path.find(|&index| !seen.insert(index)) {
        bail!("the graph has a cycle through {}", nodes[index].describe());
    }
    Ok(order)
}
