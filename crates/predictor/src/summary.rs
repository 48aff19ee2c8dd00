//! What a model is, found without running it.

use std::collections::{BTreeMap, HashSet};

use doppio_proto::NetDef;

use crate::check::missing_operators;
use crate::interface::Interface;

/// A model's inputs, outputs, parameters and operators.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelSummary {
    /// The true inputs, in order.
    pub inputs: Vec<String>,
    /// Blobs that the init net gives a default, which a caller may replace.
    pub optional_inputs: Vec<String>,
    /// The outputs, in order.
    pub outputs: Vec<String>,
    /// What the init net makes, apart from placeholders for inputs.
    pub parameters: Vec<Parameter>,
    /// How often each operator type occurs in the predict net and the nets nested in it.
    pub operators: BTreeMap<String, usize>,
    /// The operator types of either net that this build lacks, sorted.
    pub missing_operators: Vec<String>,
}

/// A blob that an init net makes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// The blob's name.
    pub name: String,
    /// Its shape, if the definition states one.
    pub shape: Option<Vec<usize>>,
}

impl ModelSummary {
    /// Describes a predict net. Without its init net, weights count as inputs.
    pub fn of(init: Option<&NetDef>, predict: &NetDef) -> Self {
        let none = NetDef::default();
        let init = init.unwrap_or(&none);
        let interface = Interface::of(init, predict, |_| false);
        let inputs: HashSet<_> = interface.inputs.iter().collect();
        let made = init.op.iter().flat_map(|op| op.output.iter().map(move |name| (name, op)));
        let parameters = made
            .filter(|(name, _)| !inputs.contains(name))
            .map(|(name, op)| Parameter {
                name: name.clone(),
                shape: op.get_arg("shape").ok().flatten(),
            })
            .collect();
        let mut operators = BTreeMap::new();
        for op in predict.all_ops() {
            *operators.entry(op.r#type().to_owned()).or_default() += 1;
        }
        let Interface { inputs, optional, outputs, .. } = interface;
        let missing_operators = missing_operators(init, predict);
        Self {
            inputs,
            optional_inputs: optional,
            outputs,
            parameters,
            operators,
            missing_operators,
        }
    }
}
