//! A model as its file defines it, checked and decoded.

use std::collections::{BTreeMap, HashMap};

use doppio_graph::Port;
use doppio_tensor::Tensor;

use crate::Attribute;

/// The version of each domain of operators. The default domain is `""`.
pub(crate) type Opsets = BTreeMap<String, i64>;

/// A whole model.
#[derive(Debug)]
pub struct ModelDef {
    /// What it says about itself.
    pub metadata: Metadata,
    /// Its main graph.
    pub graph: GraphDef,
    pub(crate) functions: HashMap<OperatorId, FunctionDef>,
}

/// What a model says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The version of the file format.
    pub ir_version: i64,
    /// The version of each domain of operators that it uses. The default domain is `""`.
    pub opsets: BTreeMap<String, i64>,
    /// The program that wrote it.
    pub producer: String,
    /// The namespace of its name, such as `com.example`.
    pub domain: String,
    /// The version that its author gave it.
    pub version: i64,
    /// What it is, for people.
    pub description: String,
    /// The name of its graph.
    pub graph_name: String,
    /// What its graph is, for people.
    pub graph_description: String,
    /// Whatever else its author stored, such as the names of classes.
    pub properties: BTreeMap<String, String>,
}

/// The main graph, or a subgraph.
#[derive(Clone, Debug, Default)]
pub struct GraphDef {
    /// The inputs that have no initializer.
    pub inputs: Vec<Port>,
    /// The inputs that have one.
    pub optional_inputs: Vec<Port>,
    /// The outputs.
    pub outputs: Vec<Port>,
    /// Each shares its memory, so a clone is cheap.
    pub initializers: BTreeMap<String, Tensor>,
    /// Each comes after those that it reads.
    pub nodes: Vec<NodeDef>,
    /// The names that it reads from the graphs around it.
    pub(crate) captures: Vec<String>,
}

/// What a node calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OperatorId {
    pub(crate) domain: String,
    pub(crate) name: String,
    /// Tells apart a model's own functions of one name.
    pub(crate) overload: String,
}

/// One call of an operator, or of one of the model's own functions.
#[derive(Clone, Debug)]
pub struct NodeDef {
    pub(crate) operator: OperatorId,
    /// Its name, or else its first output's.
    pub(crate) label: String,
    /// An empty name stands for one that is left out, which the last never is.
    pub inputs: Vec<String>,
    /// The names that it assigns.
    pub outputs: Vec<String>,
    /// By name.
    pub attributes: Vec<(String, Attribute)>,
    /// In a function: the attributes that the call gives, as (own name, name in the call).
    pub(crate) references: Vec<(String, String)>,
}

/// An operator that the model defines by other operators.
#[derive(Debug)]
pub(crate) struct FunctionDef {
    pub(crate) inputs: Vec<String>,
    pub(crate) outputs: Vec<String>,
    pub(crate) defaults: Vec<(String, Attribute)>,
    pub(crate) opsets: Opsets,
    pub(crate) nodes: Vec<NodeDef>,
}

impl NodeDef {
    /// What it calls, without the domain.
    pub fn operator_name(&self) -> &str {
        &self.operator.name
    }

    pub(crate) fn subgraphs(&self) -> impl Iterator<Item = &GraphDef> {
        self.attributes.iter().filter_map(|(_, attribute)| attribute.graph())
    }

    /// The names that it and its subgraphs read.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &str> {
        let captures = self.subgraphs().flat_map(|graph| &graph.captures);
        self.inputs.iter().chain(captures).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub(crate) fn describe(&self) -> String {
        format!("node `{}` ({})", self.label, self.operator.name)
    }
}
