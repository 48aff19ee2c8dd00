//! What a model is, found without running it.

use std::collections::{BTreeMap, HashSet};

use doppio_proto::{NetDef, OperatorDef};
use doppio_symbolic::Fact;

use crate::caffe2::check::{count_operators, missing_operators};
use crate::caffe2::scopes;
use crate::caffe2::shapes::{Effort, Shapes};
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
    /// The type and shape of each output, for people: `float32[data.0, 1000]` has as many rows as
    /// the input `data`, and `[...]` is a shape of unknown rank.
    pub output_shapes: Vec<String>,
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
    /// Its shape, if the definitions tell it.
    pub shape: Option<Vec<usize>>,
}

impl ModelSummary {
    /// Describes a predict net. Without its init net, weights count as inputs.
    pub fn of(init: Option<&NetDef>, predict: &NetDef) -> Self {
        let none = NetDef::default();
        let init = init.unwrap_or(&none);
        let mut inlined = predict.clone();
        scopes::inline(&mut inlined);
        let interface = Interface::of(init, &inlined, |_| false);
        let mut shapes = shapes_after(init);
        interface.inputs.iter().for_each(|name| _ = shapes.declare(name, Fact::default()));
        shapes.append(inlined);
        let results = shapes.infer(Effort::RulesOnly);
        let text = |name| results.get(name).map_or("[...]", |result| &result.text).to_owned();
        let output_shapes = interface.outputs.iter().map(text).collect();
        let parameters = parameters(init, &interface.inputs);
        let mut operators = BTreeMap::new();
        count_operators(predict, &mut operators);
        let Interface { inputs, optional, outputs, .. } = interface;
        let missing_operators = missing_operators(init, predict);
        Self {
            inputs,
            optional_inputs: optional,
            outputs,
            output_shapes,
            parameters,
            operators,
            missing_operators,
        }
    }
}

fn parameters(init: &NetDef, inputs: &[String]) -> Vec<Parameter> {
    let inputs: HashSet<_> = inputs.iter().collect();
    let facts = shapes_after(init).infer(Effort::RulesOnly);
    let made = init.op.iter().flat_map(|op| op.output.iter().map(move |name| (name, op)));
    let describe = |(name, op): (&String, &OperatorDef)| {
        let inferred = facts.get(name).and_then(|blob| blob.fact.shape());
        // A quantized tensor has no fact, but its fill states its shape.
        let stated = || op.get_arg("shape").ok().flatten();
        Parameter {
            name: name.clone(),
            shape: inferred.map(|shape| shape.to_vec()).or_else(stated),
        }
    };
    made.filter(|(name, _)| !inputs.contains(name)).map(describe).collect()
}

/// Follows an init net, without copying the weights that it spells out.
fn shapes_after(init: &NetDef) -> Shapes {
    let outline = |op: &OperatorDef| {
        let mut outline = OperatorDef::new(op.r#type(), &op.input, &op.output);
        outline.arg.extend(op.arg.iter().filter(|argument| argument.name() != "values").cloned());
        outline
    };
    let mut shapes = Shapes::default();
    shapes.append(NetDef::default().with_ops(init.op.iter().map(outline)));
    shapes
}
