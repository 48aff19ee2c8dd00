//! What a node does.

use std::any::Any;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use doppio_function_registry::__private::{Call, Properties};
use doppio_function_registry::Signature;
use doppio_symbolic::Fact;

use crate::{BlockId, Routine};

/// The operation of a [`Node`](crate::Node).
#[derive(Clone, Debug)]
pub enum Op {
    /// A registered function, which has no state or side effect.
    Function(Call),
    /// Code that works on whole values, and sizes its own outputs.
    Routine(Arc<dyn Routine>),
    /// An operator that only its own format's runtime can run.
    Opaque(Rc<dyn Opaque>),
    /// Runs one of two blocks, as its one input is true or false, and gives that block's results.
    If {
        /// The block for true.
        then: BlockId,
        /// The block for false.
        otherwise: BlockId,
    },
    /// Runs `test`, and then `body` and `test` in turn for as long as the condition holds.
    ///
    /// The loop's variables start as its inputs and end as its outputs. Each block takes them as
    /// its parameters, and gives their next values as its results.
    While {
        /// Gives the condition as one more result, after the variables.
        test: BlockId,
        /// Runs while the condition is true.
        body: BlockId,
    },
    /// Ends a block. Its inputs are the block's results.
    Yield,
}

/// An operator that passes know only by what it declares.
pub trait Opaque: Any + fmt::Debug {
    /// Its type, as the model spells it.
    fn name(&self) -> &str;

    /// Whether it does nothing but compute its outputs from its inputs, the same way each time.
    fn is_pure(&self) -> bool;

    /// What else passes may rely on.
    fn properties(&self) -> Properties;

    /// What is known about its first outputs, given what is known about its inputs.
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact>;
}

impl Op {
    /// The name of its function or operator.
    pub fn name(&self) -> &str {
        match self {
            Self::Function(call) => call.name(),
            Self::Routine(routine) => routine.name(),
            Self::Opaque(operator) => operator.name(),
            Self::If { .. } => "If",
            Self::While { .. } => "While",
            Self::Yield => "Yield",
        }
    }

    /// The parsed keys of its function, if that belongs to the family `S`.
    pub fn signature<S: Signature>(&self) -> Option<&S> {
        if let Self::Function(call) = self { call.signature() } else { None }
    }

    /// Its routine, if that is an `R`.
    pub fn routine<R: Routine>(&self) -> Option<&R> {
        let Self::Routine(routine) = self else { return None };
        (&**routine as &dyn Any).downcast_ref()
    }

    /// Its subgraphs, in the order in which they may first run.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> + use<> {
        let blocks = match *self {
            Self::If { then, otherwise } => Some([then, otherwise]),
            Self::While { test, body } => Some([test, body]),
            _ => None,
        };
        blocks.into_iter().flatten()
    }

    /// Whether it is a function or operator that only computes its outputs from its inputs.
    pub fn is_pure(&self) -> bool {
        match self {
            Self::Function(_) => true,
            Self::Routine(routine) => routine.is_pure(),
            Self::Opaque(operator) => operator.is_pure(),
            _ => false,
        }
    }

    /// What is known about its first `count` outputs from its inputs alone. That is nothing for a
    /// loop, whose variables may change their types and shapes from one round to the next.
    pub fn facts(&self, inputs: &[&Fact], count: usize) -> Vec<Fact> {
        match self {
            Self::Function(call) => call.facts(inputs, count),
            Self::Routine(routine) => routine.facts(inputs),
            Self::Opaque(operator) => operator.facts(inputs),
            _ => Vec::new(),
        }
    }

    /// What passes may rely on.
    pub fn properties(&self) -> Properties {
        match self {
            Self::Function(call) => call.properties(),
            Self::Routine(routine) => routine.properties(),
            Self::Opaque(operator) => operator.properties(),
            _ => Properties::default(),
        }
    }
}
