//! What a model is, found without running it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use doppio_net::find_operator;
use doppio_proto::NetDef;

use crate::interface::{Interface, read_before_written};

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
        let made = init.op.iter().flat_map(|op| op.output.iter().map(move |name| (name, op)));
        let parameters = made
            .filter(|(name, _)| !interface.inputs.contains(name))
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

fn missing_operators(init: &NetDef, predict: &NetDef) -> Vec<String> {
    let mut types: Vec<_> = init.all_ops().chain(predict.all_ops()).map(|op| op.r#type()).collect();
    types.sort_unstable();
    types.dedup();
    types.into_iter().filter(|name| find_operator(name).is_err()).map(str::to_owned).collect()
}

/// Refuses, before any work, a model that cannot run for a reason that concerns it as a whole.
pub(crate) fn check_model(init: &NetDef, predict: &NetDef) -> Result<()> {
    let only_fills = !predict.op.is_empty() && predict.op.iter().all(|op| op.input.is_empty());
    ensure!(
        !only_fills || read_before_written(init, &[]).is_empty(),
        "the init net and the predict net are swapped: the predict net only fills blobs, and the init net reads them"
    );
    let missing = missing_operators(init, predict);
    let reasons: Vec<_> = missing
        .iter()
        .filter_map(|name| find_operator(name).err())
        .map(|error| error.to_string())
        .collect();
    ensure!(reasons.is_empty(), "{}", reasons.join("\n"));
    Ok(())
}
