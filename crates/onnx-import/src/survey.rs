//! Finds, before any work, what keeps a model as a whole from being imported.
//!
//! It follows the subgraphs and the calls of the model's own functions. Each function is visited
//! once, so a few that call each other many times are refused before they are expanded.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};

use crate::definition::{FunctionDef, NodeDef, OperatorId, Opsets};
use crate::{ModelDef, NEWEST_OPSET, registry};

/// The most nodes that a model may have once its functions are expanded.
const MAX_NODES: usize = 1 << 20;
/// How deeply subgraphs and calls may nest.
const MAX_DEPTH: usize = 48;

impl ModelDef {
    /// How often each operator occurs, by domain and name. A function's body counts once.
    pub fn operator_counts(&self) -> BTreeMap<(String, String), usize> {
        let mut counts = BTreeMap::new();
        let bodies = self.functions.values().map(|function| &function.nodes);
        let mut pending = Vec::from_iter(bodies.chain([&self.graph.nodes]));
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                let OperatorId { domain, name, .. } = node.operator.clone();
                *counts.entry((domain, name)).or_default() += 1;
                pending.extend(node.subgraphs().map(|graph| &graph.nodes));
            }
        }
        counts
    }

    /// Fails, listing them all, if it needs operators that are not linked in.
    pub fn check_operators(&self) -> Result<()> {
        let missing = self.missing_operators()?;
        ensure!(missing.is_empty(), "unsupported operators: {}", missing.join(", "));
        Ok(())
    }

    /// The operators that it needs and that are not linked in, each with its domain and version.
    pub fn missing_operators(&self) -> Result<Vec<String>> {
        let mut survey = Survey { model: self, extents: HashMap::new(), missing: BTreeSet::new() };
        survey.nodes(&self.graph.nodes, &self.metadata.opsets, 0)?;
        let describe = |&(domain, name, version): &(&str, &str, i64)| match domain {
            "" if version > NEWEST_OPSET => {
                format!("{name} (ai.onnx, version {version}; the newest known is {NEWEST_OPSET})")
            }
            "" => format!("{name} (ai.onnx, version {version})"),
            _ => format!("{name} ({domain}, version {version})"),
        };
        Ok(survey.missing.iter().map(describe).collect())
    }
}

/// The version of a node's domain.
pub(crate) fn version_of(node: &NodeDef, opsets: &Opsets) -> Result<i64> {
    let domain = &node.operator.domain;
    opsets.get(domain).copied().with_context(|| {
        let domain = if domain.is_empty() { "ai.onnx" } else { domain };
        format!("{} is of the domain `{domain}`, for which the model has no opset", node.describe())
    })
}

/// The size of some nodes, with all that they call.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    depth: usize,
}

struct Survey<'a> {
    model: &'a ModelDef,
    /// `None` for a function that is being visited.
    extents: HashMap<&'a OperatorId, Option<Extent>>,
    missing: BTreeSet<(&'a str, &'a str, i64)>,
}

impl<'a> Survey<'a> {
    fn nodes(&mut self, nodes: &'a [NodeDef], opsets: &Opsets, level: usize) -> Result<Extent> {
        let too_deep = || format!("subgraphs and functions nest more than {MAX_DEPTH} deep");
        ensure!(level <= MAX_DEPTH, too_deep());
        let mut total = Extent { nodes: nodes.len(), depth: 0 };
        for node in nodes {
            let mut inner = Vec::new();
            let id = &node.operator;
            if let Some(function) = self.model.functions.get(id) {
                let name = &id.name;
                ensure!(node.subgraphs().next().is_none(), "function `{name}` is given a graph");
                inner.push(self.function(id, function, level + 1)?);
            } else {
                let version = version_of(node, opsets)?;
                if registry::find(&id.domain, &id.name, version)?.is_none() {
                    self.missing.insert((&id.domain, &id.name, version));
                }
            }
            for graph in node.subgraphs() {
                inner.push(self.nodes(&graph.nodes, opsets, level + 1)?);
            }
            for extent in inner {
                total.nodes += extent.nodes;
                total.depth = total.depth.max(extent.depth + 1);
            }
            ensure!(level + total.depth <= MAX_DEPTH, too_deep());
            ensure!(total.nodes <= MAX_NODES, "the model expands to more than {MAX_NODES} nodes");
        }
        Ok(total)
    }

    fn function(
        &mut self,
        id: &'a OperatorId,
        function: &'a FunctionDef,
        level: usize,
    ) -> Result<Extent> {
        if let Some(&known) = self.extents.get(id) {
            return known.with_context(|| format!("function `{}` calls itself", id.name));
        }
        self.extents.insert(id, None);
        let extent = self.nodes(&function.nodes, &function.opsets, level)?;
        self.extents.insert(id, Some(extent));
        Ok(extent)
    }
}
