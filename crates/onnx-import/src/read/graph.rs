//! Decoding graphs, functions, nodes and attributes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::files::Files;
use super::order::sort;
use super::types::{port, value_type};
use crate::definition::{FunctionDef, NodeDef, OperatorId, Opsets};
use crate::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto};
use crate::{Attribute, GraphDef};

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub(super) fn opsets(imports: Vec<OperatorSetIdProto>) -> Opsets {
    imports.into_iter().map(|import| (domain(import.domain), import.version)).collect()
}

/// The default domain has two spellings.
fn domain(name: String) -> String {
    if name == "ai.onnx" { String::new() } else { name }
}

impl Files {
    pub(super) fn graph(&mut self, proto: GraphProto) -> Result<GraphDef> {
        let mut initializers = BTreeMap::new();
        for dense in proto.initializer {
            let tensor =
                self.tensor(&dense).with_context(|| format!("initializer `{}`", dense.name))?;
            initializers.insert(dense.name, tensor);
        }
        for sparse in proto.sparse_initializer {
            let name = sparse.values.as_ref().map(|values| values.name.clone()).unwrap_or_default();
            let tensor =
                self.sparse_tensor(&sparse).with_context(|| format!("initializer `{name}`"))?;
            initializers.insert(name, tensor);
        }
        let inputs = proto.input.into_iter().map(port).collect::<Result<Vec<_>>>()?;
        let outputs = proto.output.into_iter().map(port).collect::<Result<Vec<_>>>()?;

        let mut defined = HashSet::new();
        for input in &inputs {
            ensure!(defined.insert(input.name.as_str()), "input `{}` is listed twice", input.name);
        }
        defined.extend(initializers.keys().map(String::as_str));
        let nodes = self.nodes(proto.node, &defined)?;
        defined.extend(nodes.iter().flat_map(|node| &node.outputs).map(String::as_str));
        let read =
            nodes.iter().flat_map(NodeDef::reads).chain(outputs.iter().map(|port| &*port.name));
        let captures = BTreeSet::from_iter(read.filter(|name| !defined.contains(name)));
        let captures = captures.into_iter().map(str::to_owned).collect();

        let (optional_inputs, inputs) =
            inputs.into_iter().partition(|input| initializers.contains_key(&input.name));
        Ok(GraphDef { inputs, optional_inputs, outputs, initializers, nodes, captures })
    }

    /// A function has the model's version of each domain for which it names none.
    pub(super) fn function(
        &mut self,
        proto: FunctionProto,
        inherited: &Opsets,
    ) -> Result<(OperatorId, FunctionDef)> {
        let context = || format!("function `{}`", proto.name);
        let inputs = proto.input.iter().map(String::as_str).collect();
        let nodes = self.nodes(proto.node, &inputs).with_context(context)?;
        let defaults = self.attributes(proto.attribute_proto).with_context(context)?;
        let has_graph = defaults.iter().any(|(_, attribute)| attribute.graph().is_some());
        ensure!(!has_graph, "{} has a graph as the default of an attribute", context());
        let opsets = inherited.clone().into_iter().chain(opsets(proto.opset_import)).collect();
        let id =
            OperatorId { domain: domain(proto.domain), name: proto.name, overload: proto.overload };
        Ok((
            id,
            FunctionDef { inputs: proto.input, outputs: proto.output, defaults, opsets, nodes },
        ))
    }

    fn nodes(&mut self, protos: Vec<NodeProto>, given: &HashSet<&str>) -> Result<Vec<NodeDef>> {
        sort(protos.into_iter().map(|proto| self.node(proto)).collect::<Result<_>>()?, given)
    }

    fn node(&mut self, mut proto: NodeProto) -> Result<NodeDef> {
        for names in [&mut proto.input, &mut proto.output] {
            while names.pop_if(|name| name.is_empty()).is_some() {}
        }
        let label = std::iter::once(&proto.name).chain(&proto.output).find(|name| !name.is_empty());
        let label = label.cloned().unwrap_or_default();
        let (own, references): (Vec<_>, Vec<_>) =
            proto.attribute.into_iter().partition(|attribute| attribute.ref_attr_name.is_empty());
        let attributes = self.attributes(own);
        Ok(NodeDef {
            attributes: attributes
                .with_context(|| format!("node `{label}` ({})", proto.op_type))?,
            references: references.into_iter().map(|at| (at.name, at.ref_attr_name)).collect(),
            operator: OperatorId {
                domain: domain(proto.domain),
                name: proto.op_type,
                overload: proto.overload,
            },
            label,
            inputs: proto.input,
            outputs: proto.output,
        })
    }

    fn attributes(&mut self, protos: Vec<AttributeProto>) -> Result<Vec<(String, Attribute)>> {
        let named = |mut proto: AttributeProto| {
            let name = std::mem::take(&mut proto.name);
            let attribute = self.attribute(proto).with_context(|| format!("attribute `{name}`"))?;
            Ok((name, attribute))
        };
        protos.into_iter().map(named).collect()
    }

    fn attribute(&mut self, proto: AttributeProto) -> Result<Attribute> {
        const UNSTATED: i32 = 0;
        const FLOAT: i32 = 1;
        const INT: i32 = 2;
        const STRING: i32 = 3;
        const FLOATS: i32 = 6;
        const STRINGS: i32 = 8;

        let is = |code, is_set| proto.r#type == code || (proto.r#type == UNSTATED && is_set);
        Ok(if is(FLOAT, proto.f.is_some()) {
            Attribute::Float(proto.f.unwrap_or_default())
        } else if is(INT, proto.i.is_some()) {
            Attribute::Int(proto.i.unwrap_or_default())
        } else if is(STRING, proto.s.is_some()) {
            Attribute::String(proto.s.unwrap_or_default())
        } else if let Some(tensor) = &proto.t {
            self.tensor(tensor)?.into()
        } else if let Some(sparse) = &proto.sparse_tensor {
            self.sparse_tensor(sparse)?.into()
        } else if let Some(graph) = proto.g {
            Attribute::Graph(Box::new(self.graph(graph)?))
        } else if let Some(declared) = &proto.tp {
            Attribute::Type(value_type(Some(declared))?)
        } else if is(FLOATS, !proto.floats.is_empty()) {
            Attribute::Floats(proto.floats)
        } else if is(STRINGS, !proto.strings.is_empty()) {
            Attribute::Strings(proto.strings)
        } else if let UNSTATED | FLOATS..=STRINGS = proto.r#type {
            Attribute::Ints(proto.ints)
        } else {
            bail!("its value is missing, or is a list of tensors, graphs or types");
        })
    }
}
