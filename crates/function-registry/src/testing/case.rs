//! Describing and checking one case.

use std::fmt;

use anyhow::{Context, Result};
use doppio_tensor::{Device, Tensor};

use super::Role;
use super::call::Call;
use super::gradient::Backward;
use super::sparse::Sparse;
use crate::{ConfigValue, FuncConfig, Mode, SparseFormat, find_function};

type Reference = Box<dyn Fn(&[Tensor], &mut [Tensor]) -> Result<()>>;

/// One call of a function, with the plain code that says what it must give.
#[must_use]
pub struct Case {
    pub(super) name: String,
    pub(super) config: FuncConfig,
    pub(super) inputs: Vec<Tensor>,
    output_shapes: Vec<Option<Vec<usize>>>,
    in_place: Vec<(usize, usize)>,
    sparse: Option<Sparse>,
    reference: Reference,
    backward: Vec<Backward>,
}

/// A valid call of a function.
#[derive(Debug)]
#[non_exhaustive]
pub struct Example {
    /// The function's name.
    pub function: String,
    /// Its keys.
    pub config: FuncConfig,
    /// Its inputs.
    pub inputs: Vec<Tensor>,
    /// The shape of each output.
    pub output_shapes: Vec<Vec<usize>>,
}

impl Case {
    /// A call of `function` with one output. `reference` gets the inputs, and zeroed outputs to
    /// fill.
    pub fn new(
        function: &str,
        inputs: impl Into<Vec<Tensor>>,
        reference: impl Fn(&[Tensor], &mut [Tensor]) -> Result<()> + 'static,
    ) -> Self {
        Self {
            name: function.to_owned(),
            config: FuncConfig::new(),
            inputs: inputs.into(),
            output_shapes: vec![None],
            in_place: Vec::new(),
            sparse: None,
            reference: Box::new(reference),
            backward: Vec::new(),
        }
    }

    /// Like [`new`](Self::new), with another function on the CPU as the reference.
    pub fn against(
        function: &str,
        other: &str,
        config: FuncConfig,
        inputs: impl Into<Vec<Tensor>>,
    ) -> Self {
        let other = other.to_owned();
        let other_config = config.clone();
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let call = Call { name: &other, config: &other_config, inputs, sparse: None };
            outputs.clone_from_slice(&call.run(
                Device::Cpu,
                outputs,
                &vec![Mode::Assign; outputs.len()],
                None,
            )?);
            Ok(())
        };
        Self { config, ..Self::new(function, inputs, reference) }
    }

    /// Sets a key, for the function and its backward functions.
    ///
    /// # Panics
    /// If the key is already set.
    pub fn key(mut self, key: &str, value: impl Into<ConfigValue>) -> Self {
        self.config.set(key, value).expect("a case sets each key once");
        self
    }

    /// Asks for this many outputs.
    pub fn outputs(self, count: usize) -> Self {
        Self { output_shapes: vec![None; count], ..self }
    }

    /// Gives the `float32` outputs' shapes, for a function that is sized by its outputs.
    pub fn output_shapes(self, shapes: &[&[usize]]) -> Self {
        Self { output_shapes: shapes.iter().map(|shape| Some(shape.to_vec())).collect(), ..self }
    }

    /// Passes a matrix input as sparse: its non-zero elements, or without values only their places.
    pub fn sparse_input(self, input: usize, format: SparseFormat, values: bool) -> Self {
        Self { sparse: Some(Sparse::Input { input, format, values }), ..self }
    }

    /// Makes the only output sparse, with elements where the reference gives non-zero ones.
    pub fn sparse_output(self, format: SparseFormat) -> Self {
        Self { sparse: Some(Sparse::Output(format)), ..self }
    }

    /// Also runs with this input held by this output.
    pub fn in_place(mut self, input: usize, output: usize) -> Self {
        self.in_place.push((input, output));
        self
    }

    /// Also checks the backward function `function`, which takes `inputs` and gives the gradients
    /// of the forward inputs numbered in `of`. They must be `float32`.
    pub fn backward(mut self, function: &str, inputs: &[Role], of: &[usize]) -> Self {
        self.backward.push(Backward {
            name: function.to_owned(),
            inputs: inputs.to_vec(),
            of: of.to_vec(),
        });
        self
    }

    /// Checks whichever of its functions `device` has; the CPU must have them all.
    pub fn check(&self, device: Device) -> Result<()> {
        self.check_where(device, |_| true)
    }

    /// Like [`check`](Self::check), for those of its functions that `wanted` accepts.
    pub(super) fn check_where(&self, device: Device, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let describe = |name: &str| {
            let inputs: Vec<_> = self.inputs.iter().map(Tensor::to_string).collect();
            format!("{name} {} on ({})", self.config, inputs.join(", "))
        };
        let on_device = |name: &str| {
            find_function(name).is_ok_and(|function| function.devices().contains(&device.into()))
        };
        let available = |name: &str| wanted(name) && (device.is_host() || on_device(name));
        let call = Call {
            name: &self.name,
            config: &self.config,
            inputs: &self.inputs,
            sparse: self.sparse,
        };
        let expected = self.expected(&self.inputs).with_context(|| describe(&self.name))?;
        if available(&self.name) {
            call.check(device, &expected, &self.in_place).with_context(|| describe(&self.name))?;
        }
        for backward in self.backward.iter().filter(|backward| available(&backward.name)) {
            backward.check(self, &expected, device).with_context(|| describe(&backward.name))?;
        }
        Ok(())
    }

    pub(super) fn expected(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = Call { name: &self.name, config: &self.config, inputs, sparse: None }
            .allocate(&self.output_shapes)?;
        (self.reference)(inputs, &mut outputs).context("the reference failed")?;
        Ok(outputs)
    }

    pub(super) fn examples(&self) -> Result<Vec<Example>> {
        let call =
            Call { name: &self.name, config: &self.config, inputs: &self.inputs, sparse: None };
        let outputs = call.allocate(&self.output_shapes)?;
        let example = |function: &str, inputs, outputs: Vec<&Tensor>| Example {
            function: function.to_owned(),
            config: self.config.clone(),
            inputs,
            output_shapes: outputs.iter().map(|output| output.shape().to_vec()).collect(),
        };
        let mut examples = vec![example(&self.name, self.inputs.clone(), outputs.iter().collect())];
        for backward in &self.backward {
            let gradients = backward.of.iter().map(|&input| &self.inputs[input]).collect();
            examples.push(example(&backward.name, backward.arguments(self, &outputs)?, gradients));
        }
        Ok(examples)
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name)
            .chain(self.backward.iter().map(|backward| &backward.name))
            .map(String::as_str)
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Case")
            .field("function", &self.name)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
