//! What a graph may know about an operator that is not simply a function.
//!
//! A function's signature tells a graph its shapes and properties. Any other operator can register a
//! [`Meaning`] beside itself. One that has none is run as it is, and its results have unknown shapes.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use doppio_function_registry::__private::Call;
use doppio_net::find_operator;
use doppio_process::sync::LazyLock;
use doppio_proto::OperatorDef;
use doppio_symbolic::Fact;

/// What is known about the first output, given what is known about the inputs.
type ShapeRule = Box<dyn Fn(&[&Fact]) -> Option<Fact>>;

/// How an operator's first output follows from its inputs.
pub enum Meaning {
    /// It is the first input.
    Identity,
    /// It has the first input's elements in their order, in this shape.
    View(ShapeRule),
    /// It is this function of all the inputs.
    FirstOutput(Call),
    /// It has this type and shape.
    Shaped(ShapeRule),
}

impl Meaning {
    pub(crate) fn view(rule: impl Fn(&[&Fact]) -> Option<Fact> + 'static) -> Self {
        Self::View(Box::new(rule))
    }

    pub(crate) fn shaped(rule: impl Fn(&[&Fact]) -> Option<Fact> + 'static) -> Self {
        Self::Shaped(Box::new(rule))
    }

    /// What is known about the first output.
    pub fn fact(&self, inputs: &[&Fact]) -> Fact {
        match self {
            Self::Identity => inputs[0].clone(),
            Self::View(rule) => rule(inputs).unwrap_or_else(|| Fact::of_type(inputs[0].dtype)),
            Self::FirstOutput(call) => call.facts(inputs, 1).pop().unwrap_or_default(),
            Self::Shaped(rule) => rule(inputs).unwrap_or_default(),
        }
    }
}

impl fmt::Debug for Meaning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity => f.write_str("Identity"),
            Self::View(_) => f.write_str("View"),
            Self::FirstOutput(call) => call.fmt(f),
            Self::Shaped(_) => f.write_str("Shaped"),
        }
    }
}

type FindMeaning = fn(&OperatorDef) -> Result<Meaning>;

pub(crate) struct MeaningEntry(pub(crate) &'static str, pub(crate) FindMeaning);

inventory::collect!(MeaningEntry);

static MEANINGS: LazyLock<BTreeMap<&str, FindMeaning>> = LazyLock::new(|| {
    inventory::iter::<MeaningEntry>().map(|&MeaningEntry(name, find)| (name, find)).collect()
});

/// The meaning of a definition, if its operator has registered one.
///
/// # Errors
/// If the definition's counts do not suit its operator, or its arguments cannot be read.
pub fn meaning_of(def: &OperatorDef) -> Result<Option<Meaning>> {
    let Some(find) = MEANINGS.get(def.r#type()) else { return Ok(None) };
    find_operator(def.r#type())?.check_counts(def)?;
    find(def).map(Some)
}

/// Gives operators the `fn(&OperatorDef) -> Result<Meaning>` that reads their definitions.
macro_rules! register_meaning {
    ($($($name:ident)|+ = $find:expr;)+) => {$($(
        inventory::submit!($crate::meaning::MeaningEntry(stringify!($name), $find));
    )+)+};
}

pub(crate) use register_meaning;
