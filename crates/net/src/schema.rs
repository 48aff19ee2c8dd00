//! What is registered about an operator type.

use std::fmt;

use anyhow::{Result, ensure};
use doppio_proto::OperatorDef;
use doppio_tensor::Arity;

use crate::OpContext;
use crate::gradient::Backward;
use crate::operator::Body;

pub(crate) type Create = Box<dyn Fn(&OpContext) -> Result<Body> + Send + Sync>;
type PairRule = Box<dyn Fn(usize, usize) -> bool + Send + Sync>;
type GradientMaker = Box<dyn Fn(&mut Backward) -> Result<()> + Send + Sync>;

/// An operator type: its name, documentation, counts and gradient.
pub struct OperatorSchema {
    pub(crate) name: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) inputs: Arity,
    pub(crate) outputs: Arity,
    pub(crate) args: Vec<(&'static str, &'static str)>,
    pub(crate) pure: bool,
    pub(crate) ordered: bool,
    pub(crate) internal: bool,
    pub(crate) places_outputs: bool,
    pub(crate) resizes_in_place: bool,
    pub(crate) must_be_in_place: Option<PairRule>,
    pub(crate) in_place: PairRule,
    pub(crate) gradient: Option<GradientMaker>,
    pub(crate) create: Create,
}

impl OperatorSchema {
    /// The type, as definitions spell it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it does, in Markdown.
    pub fn doc(&self) -> &'static str {
        self.doc
    }

    /// How many inputs it takes.
    pub fn inputs(&self) -> Arity {
        self.inputs
    }

    /// How many outputs it gives.
    pub fn outputs(&self) -> Arity {
        self.outputs
    }

    /// Its arguments, as (name, meaning).
    pub fn args(&self) -> &[(&'static str, &'static str)] {
        &self.args
    }

    /// Whether it can be differentiated.
    pub fn has_gradient(&self) -> bool {
        self.gradient.is_some()
    }

    /// Whether it does nothing but compute its outputs from its inputs, the same way each time.
    pub fn is_pure(&self) -> bool {
        self.pure
    }

    /// Whether giving this input and output one blob saves memory.
    pub fn works_in_place(&self, input: usize, output: usize) -> bool {
        (self.in_place)(input, output)
    }

    /// Whether a definition must give this input and output one name.
    pub fn requires_in_place(&self, input: usize, output: usize) -> bool {
        self.must_be_in_place.as_ref().is_some_and(|required| required(input, output))
    }

    /// Whether this output is the input's blob, and has its shape after every run.
    #[doc(hidden)]
    pub fn keeps_shape(&self, input: usize, output: usize) -> bool {
        self.requires_in_place(input, output) && !self.resizes_in_place
    }

    /// Whether only a predictor makes it, so that it may change in any release.
    #[doc(hidden)]
    pub fn is_internal(&self) -> bool {
        self.internal
    }

    /// Fails unless a definition has as many inputs and outputs as the operator allows.
    #[doc(hidden)]
    pub fn check_counts(&self, def: &OperatorDef) -> Result<()> {
        self.inputs.check(def.input.len(), "inputs")?;
        self.outputs.check(def.output.len(), "outputs")
    }

    pub(crate) fn check(&self, def: &OperatorDef) -> Result<()> {
        self.check_counts(def)?;
        let Some(required) = &self.must_be_in_place else { return Ok(()) };
        for (i, input) in def.input.iter().enumerate() {
            for (o, output) in def.output.iter().enumerate().filter(|&(o, _)| required(i, o)) {
                ensure!(
                    input == output,
                    "input {i} and output {o} must be one blob, found `{input}` and `{output}`"
                );
            }
        }
        Ok(())
    }
}

impl fmt::Debug for OperatorSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OperatorSchema").field("name", &self.name).finish_non_exhaustive()
    }
}
