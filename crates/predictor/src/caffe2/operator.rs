//! One operator as a node's operation, and back.

use std::any::Any;
use std::rc::Rc;

use doppio_function_registry::__private::{Call, Properties};
use doppio_function_registry::{ConfigValue, FuncConfig};
use doppio_graph::{Node, Op, Opaque};
use doppio_net::{OperatorSchema, find_operator};
use doppio_ops::__private::{Meaning, function_call, meaning_of};
use doppio_proto::{Argument, OperatorDef};
use doppio_symbolic::Fact;

use super::control::needs_its_names;

/// An operator that is not simply a function.
#[derive(Debug)]
pub(crate) struct Operator {
    def: OperatorDef,
    /// `None` if this build lacks the operator.
    pub(crate) schema: Option<&'static OperatorSchema>,
    meaning: Option<Meaning>,
    /// The call that it amounts to, if no operator has that function's name.
    call: Option<Call>,
}

impl Operator {
    /// The operator of a node, if that is opaque.
    pub(crate) fn of(op: &Op) -> Option<&Self> {
        if let Op::Opaque(opaque) = op { (&**opaque as &dyn Any).downcast_ref() } else { None }
    }

    /// Whether, given only tensors, it can neither wait nor reach outside its workspace.
    pub(crate) fn only_computes(&self) -> bool {
        let def = &self.def;
        let reaches_out = matches!(def.r#type(), "Python" | "PythonGradient" | "Summarize");
        let makes_a_result = !def.output.is_empty() && !def.input.is_empty();
        (makes_a_result || def.r#type().ends_with("Fill")) && !reaches_out && !needs_its_names(def)
    }

    /// The function that computes its first output from all its inputs.
    pub(crate) fn first_output(&self) -> Option<&Call> {
        if let Some(Meaning::FirstOutput(call)) = &self.meaning { Some(call) } else { None }
    }
}

impl Opaque for Operator {
    fn name(&self) -> &str {
        self.def.r#type()
    }

    fn is_pure(&self) -> bool {
        self.schema.is_some_and(OperatorSchema::is_pure)
    }

    fn properties(&self) -> Properties {
        let works_in_place = self.schema.is_some_and(|schema| schema.works_in_place(0, 0));
        let overwrites = works_in_place.then_some(0);
        match (&self.call, &self.meaning) {
            (Some(call), _) => Properties { images: 0, ..call.properties() },
            (_, Some(Meaning::Identity)) => {
                Properties { identity: true, view: true, overwrites, ..Properties::default() }
            }
            (_, Some(Meaning::View(_))) => {
                Properties { view: true, overwrites, ..Properties::default() }
            }
            _ => Properties::default(),
        }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        match (&self.call, &self.meaning) {
            (Some(call), _) => call.facts(inputs, self.def.output.len()),
            (_, Some(meaning)) => vec![meaning.fact(inputs)],
            _ => Vec::new(),
        }
    }
}

/// A function where the definition is one call, and otherwise an opaque [`Operator`]. Whatever is
/// wrong with a definition is left for the creation of the net to report.
pub(crate) fn to_op(def: OperatorDef) -> Op {
    let call = function_call(&def).ok().flatten();
    let call = call.and_then(|(name, config)| Call::new(name, config).ok());
    let schema = find_operator(def.r#type()).ok();
    let is_pure = schema.is_some_and(OperatorSchema::is_pure);
    match call {
        Some(call) if is_pure && has_its_own_operator(&call, &def) => Op::Function(call),
        call => {
            let meaning = meaning_of(&def).ok().flatten();
            Op::Opaque(Rc::new(Operator { def, schema, meaning, call }))
        }
    }
}

/// Whether [`to_def`] would give an operator that makes this very call.
fn has_its_own_operator(call: &Call, original: &OperatorDef) -> bool {
    let mut def = OperatorDef::new(call.name(), &original.input, &original.output);
    def.arg = arguments(call.config());
    let same = |(name, config): (&str, FuncConfig)| name == call.name() && config == *call.config();
    function_call(&def).ok().flatten().is_some_and(same)
}

/// The definition that runs a function or an opaque node on these blobs. `spare` names each further
/// output that the operator insists on.
pub(crate) fn to_def(
    node: &Node,
    inputs: Vec<String>,
    mut outputs: Vec<String>,
    mut spare: impl FnMut() -> String,
) -> OperatorDef {
    if let Some(operator) = Operator::of(&node.op) {
        let mut def = operator.def.clone();
        def.input = inputs;
        def.output = outputs;
        return def;
    }
    let least = find_operator(node.op.name()).map_or(0, |schema| *schema.outputs().range().start());
    outputs.resize_with(least.max(outputs.len()), &mut spare);
    let mut def = OperatorDef::new(node.op.name(), inputs, outputs);
    def.arg = node.call().map(|call| arguments(call.config())).unwrap_or_default();
    def
}

fn arguments(config: &FuncConfig) -> Vec<Argument> {
    config.iter().map(|(key, value)| argument(key, value)).collect()
}

fn argument(key: &str, value: &ConfigValue) -> Argument {
    match value {
        ConfigValue::Bool(flag) => Argument::new(key, i64::from(*flag)),
        ConfigValue::Int(int) => Argument::new(key, *int),
        ConfigValue::Float(float) => Argument::new(key, *float as f32),
        ConfigValue::Text(text) => Argument::new(key, text.as_str()),
        other => {
            let mut list = Argument::new(key, Vec::<i64>::new());
            let items = if let ConfigValue::List(items) = other { &items[..] } else { &[] };
            for item in items.iter().map(|item| argument(key, item)) {
                list.ints.extend(item.i);
                list.floats.extend(item.f);
                list.strings.extend(item.s);
            }
            list
        }
    }
}
