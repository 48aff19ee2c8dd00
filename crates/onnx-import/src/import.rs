//! Turns a model's names into the graph's values, node by node.
//!
//! A subgraph sees the names of the graphs around it. A call of one of the model's own functions is
//! replaced by the function's nodes, which see only its inputs and the call's attributes.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use doppio_graph::{Graph, Port};

use crate::builder::Builder;
use crate::definition::{FunctionDef, NodeDef, Opsets};
use crate::node::{Attributes, Node};
use crate::survey::version_of;
use crate::{GraphDef, ModelDef, Value, registry};

/// What becomes of the inputs that have initializers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initializers {
    /// They are constants.
    Fixed,
    /// They are parameters, after the other inputs.
    Overridable,
}

impl ModelDef {
    /// The graph that computes its outputs from its inputs.
    pub fn import(&self, initializers: Initializers) -> Result<Graph> {
        self.check_operators()?;
        let mut builder = Builder::default();
        let mut scope = Scope {
            model: self,
            opsets: &self.metadata.opsets,
            call: &Vec::new(),
            outer: None,
            values: HashMap::new(),
        };
        let is_overridable = initializers == Initializers::Overridable;
        let optional = self.graph.optional_inputs.iter().filter(|_| is_overridable);
        for Port { name, value_type, .. } in self.graph.inputs.iter().chain(optional) {
            let input = builder.graph.add_parameter(Graph::ROOT, name, value_type.fact());
            scope.values.insert(name, Some(input));
        }
        let results = scope.graph(&mut builder, &self.graph)?;
        let mut graph = builder.graph;
        graph.set_results(Graph::ROOT, results);
        graph.remove_unused_constants();
        Ok(graph)
    }
}

/// What the names in one graph or function stand for.
pub(crate) struct Scope<'a> {
    model: &'a ModelDef,
    opsets: &'a Opsets,
    /// The attributes of the function that this is in.
    call: &'a Attributes<'a>,
    outer: Option<&'a Scope<'a>>,
    /// `None` for an input that a function's caller left out.
    values: HashMap<&'a str, Option<Value>>,
}

impl<'a> Scope<'a> {
    /// Adds the nodes of a subgraph, and returns its outputs.
    pub(crate) fn subgraph(
        &self,
        builder: &mut Builder,
        graph: &GraphDef,
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        let expected = inputs.len();
        let found = graph.inputs.len();
        ensure!(expected == found, "expected a subgraph with {expected} inputs, found {found}");
        let names = graph.inputs.iter().map(|port| port.name.as_str());
        let values = names.zip(inputs.iter().copied().map(Some)).collect();
        Scope { outer: Some(self), values, ..*self }.graph(builder, graph)
    }

    pub(crate) fn version(&self, domain: &str) -> Option<i64> {
        self.opsets.get(domain).copied()
    }

    fn find(&self, name: &str) -> Result<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.values.get(name).copied());
        found.with_context(|| format!("`{name}` is no input, initializer or output of a node"))
    }

    fn output(&self, name: &str) -> Result<Value> {
        self.find(name)?.with_context(|| format!("output `{name}` has no value"))
    }

    fn graph(&mut self, builder: &mut Builder, graph: &'a GraphDef) -> Result<Vec<Value>> {
        for (name, tensor) in &graph.initializers {
            let constant = || Some(builder.graph.add_constant(name, tensor.clone()));
            self.values.entry(name).or_insert_with(constant);
        }
        self.nodes(builder, &graph.nodes)?;
        graph.outputs.iter().map(|port| self.output(&port.name)).collect()
    }

    fn nodes(&mut self, builder: &mut Builder, nodes: &'a [NodeDef]) -> Result<()> {
        for node in nodes {
            let outputs = self.node(builder, node).with_context(|| node.describe())?;
            let names = node.outputs.iter().map(String::as_str);
            self.values.extend(names.zip(outputs.into_iter().map(Some)));
        }
        Ok(())
    }

    fn node(&self, builder: &mut Builder, def: &NodeDef) -> Result<Vec<Value>> {
        let inputs = def.inputs.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let own = def.attributes.iter().map(|(name, attribute)| (name.as_str(), attribute));
        let given = def.references.iter().filter_map(|(name, source)| {
            let &(_, attribute) = self.call.iter().find(|(name, _)| name == source)?;
            Some((name.as_str(), attribute))
        });
        let attributes = own.chain(given).collect();

        let id = &def.operator;
        let outputs = if let Some(function) = self.model.functions.get(id) {
            self.expand(builder, function, inputs, attributes)?
        } else {
            let version = version_of(def, self.opsets)?;
            let operator = registry::find(&id.domain, &id.name, version)?;
            let label = &def.label;
            let output_count = def.outputs.len();
            Node { builder, scope: self, label, version, inputs, attributes, output_count }
                .import(operator.context("the operator is not supported")?)?
        };
        let wanted = def.outputs.len();
        let most = outputs.len();
        ensure!(wanted <= most, "expected at most {most} outputs, found {wanted}");
        Ok(outputs)
    }

    fn expand(
        &self,
        builder: &mut Builder,
        function: &'a FunctionDef,
        inputs: Vec<Option<Value>>,
        mut attributes: Attributes<'a>,
    ) -> Result<Vec<Value>> {
        let most = function.inputs.len();
        ensure!(inputs.len() <= most, "expected at most {most} inputs, found {}", inputs.len());
        attributes.extend(function.defaults.iter().map(|(name, value)| (name.as_str(), value)));
        let names = function.inputs.iter().map(String::as_str);
        let mut body = Scope {
            model: self.model,
            opsets: &function.opsets,
            call: &attributes,
            outer: None,
            values: names.zip(inputs.into_iter().chain(std::iter::repeat(None))).collect(),
        };
        body.nodes(builder, &function.nodes)?;
        function.outputs.iter().map(|name| body.output(name)).collect()
    }
}
