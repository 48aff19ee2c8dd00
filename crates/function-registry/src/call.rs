//! A function with its keys but no device, as a graph holds it.

use std::any::Any;
use std::fmt;
use std::rc::Rc;

use anyhow::Result;
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape};

use crate::signature::Properties;
use crate::{BufferArg, FuncConfig, OutputSpecs, Signature, SignatureOptions, find_function};

/// A function's name and keys, and what its signature makes of them. A clone is cheap.
#[derive(Clone)]
pub struct Call {
    schema: &'static SignatureOptions,
    config: Rc<FuncConfig>,
    signature: Rc<dyn Signature>,
}

impl Call {
    /// Fails if there is no function `name`, or it refuses `config`.
    pub fn new(name: &str, config: FuncConfig) -> Result<Self> {
        let schema = &find_function(name)?.signature;
        Ok(Self { schema, signature: (schema.parse)(&config)?.into(), config: config.into() })
    }

    /// The function's name.
    pub fn name(&self) -> &'static str {
        self.schema.name
    }

    /// Its keys.
    pub fn config(&self) -> &FuncConfig {
        &self.config
    }

    /// Whether a key is set.
    pub fn has(&self, key: &str) -> bool {
        self.config.contains(key)
    }

    /// Its parsed keys, if it belongs to the family `S`.
    pub fn signature<S: Signature>(&self) -> Option<&S> {
        (&*self.signature as &dyn Any).downcast_ref()
    }

    /// Whether it can have so many inputs and outputs.
    pub fn accepts(&self, inputs: usize, outputs: usize) -> bool {
        self.schema.inputs.range().contains(&inputs)
            && self.schema.outputs.range().contains(&outputs)
    }

    /// Whether this input and output may share one buffer, where their types and shapes agree.
    pub fn works_in_place(&self, input: usize, output: usize) -> bool {
        (self.schema.in_place)(input, output)
    }

    /// What a pass may rely on.
    pub fn properties(&self) -> Properties {
        /// No function updates a later input in its first output.
        const CANDIDATES: usize = 4;
        Properties {
            images: self.schema.images,
            overwrites: (0..CANDIDATES).find(|&input| self.works_in_place(input, 0)),
            ..self.signature.properties()
        }
    }

    /// What is known about the first `count` outputs. There are fewer facts where nothing is known,
    /// and none for a call that is sure to fail.
    ///
    /// Inputs whose types and shapes are all known get the signature's own checks and answers.
    pub fn facts(&self, inputs: &[&Fact], count: usize) -> Vec<Fact> {
        if !self.accepts(inputs.len(), count) {
            return Vec::new();
        }
        let first = self.symbolic_fact(inputs);
        let exact = inputs.iter().map(|fact| Some((fact.dtype?, fact.shape()?)));
        let Some(exact) = exact.collect::<Option<Vec<_>>>() else { return Vec::from_iter(first) };
        let mut facts = self.exact_facts(&exact, count).unwrap_or_default();
        if let Some((fact, symbolic)) = facts.first_mut().zip(first) {
            fact.elements = symbolic.elements;
        }
        facts
    }

    /// What the signature's symbolic rule says about the first output.
    pub fn symbolic_fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        if self.schema.keeps_shape { Some(inputs[0].like()) } else { self.signature.fact(inputs) }
    }

    fn exact_facts(&self, inputs: &[(DType, Shape)], count: usize) -> Result<Vec<Fact>> {
        let inputs = inputs.iter().map(|(dtype, shape)| BufferArg::shape_only(*dtype, shape));
        let mut outputs = OutputSpecs::default();
        outputs.reset(count);
        self.signature.infer(&inputs.collect::<Result<Vec<_>>>()?, &mut outputs)?;
        Ok(outputs.0.into_iter().map(|output| Fact::new(output.dtype, output.shape)).collect())
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name(), self.config)
    }
}
