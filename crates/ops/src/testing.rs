//! Running one operator in a test.

use anyhow::Result;
use doppio_cpu_backend as _;
use doppio_function_registry::__private::check_slopes;
use doppio_function_registry::testing::uniform;
use doppio_net::__private::differentiate;
use doppio_net::WorkspaceExt;
use doppio_net::gradient::Gradient;
use doppio_proto::{IntoArgument, NetDef, OperatorDef};
use doppio_tensor::{ByteString, Element, Tensor};
use doppio_workspace::Workspace;

pub(crate) fn tensor<T: Element>(shape: &[usize], values: impl AsRef<[T]>) -> Tensor {
    Tensor::from_slice(shape, values.as_ref()).unwrap()
}

pub(crate) fn vector<T: Element>(values: impl AsRef<[T]>) -> Tensor {
    tensor(&[values.as_ref().len()], values)
}

pub(crate) fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    vector(values)
}

pub(crate) fn matrix<T: Element, const M: usize, const N: usize>(rows: [[T; N]; M]) -> Tensor {
    tensor(&[M, N], rows.as_flattened())
}

pub(crate) fn words<const N: usize>(words: [&str; N]) -> Tensor {
    vector(words.map(ByteString::from))
}

/// An operator from a line such as `Copy a -> b`.
pub(crate) fn op(line: &str) -> OperatorDef {
    let (reads, writes) = line.split_once("->").unwrap_or((line, ""));
    let mut reads = reads.split_whitespace();
    OperatorDef::new(reads.next().unwrap(), reads, writes.split_whitespace())
}

/// Asserts that an operator fails in `workspace` with a message that contains `expected`.
#[track_caller]
pub(crate) fn assert_fails(workspace: &Workspace, def: &OperatorDef, expected: &str) {
    let message = format!("{:#}", workspace.run_operator_once(def).unwrap_err());
    assert!(message.contains(expected), "expected `{expected}` in `{message}`");
}

/// An operator that reads `x0`, `x1`, ... and writes `y0`, `y1`, ....
#[derive(Clone)]
pub(crate) struct Run {
    def: OperatorDef,
    inputs: Vec<Tensor>,
}

impl Run {
    pub(crate) fn new(op_type: &str, inputs: impl Into<Vec<Tensor>>) -> Self {
        let inputs = inputs.into();
        Self {
            def: OperatorDef::new(
                op_type,
                (0..inputs.len()).map(|index| format!("x{index}")),
                ["y0"],
            ),
            inputs,
        }
    }

    /// On random inputs of these shapes.
    pub(crate) fn on_shapes(op_type: &str, shapes: &[&[usize]]) -> Self {
        Self::new(op_type, Vec::from_iter(shapes.iter().map(|shape| uniform(shape))))
    }

    pub(crate) fn arg(mut self, name: &str, value: impl IntoArgument) -> Self {
        self.def.set_arg(name, value);
        self
    }

    /// Names the outputs; an input's name makes that one in place.
    pub(crate) fn writing(mut self, outputs: &[&str]) -> Self {
        self.def.output = outputs.iter().map(|&name| name.to_owned()).collect();
        self
    }

    /// Gives it so many outputs.
    pub(crate) fn with_outputs(mut self, count: usize) -> Self {
        self.def.output = (0..count).map(|index| format!("y{index}")).collect();
        self
    }

    /// Asserts that it gives exactly these outputs.
    #[track_caller]
    pub(crate) fn gives<const N: usize>(&self, expected: [Tensor; N]) {
        assert_eq!(self.clone().with_outputs(N).outputs(), expected, "{}", self.def.r#type());
    }

    /// Asserts that it fails with a message that contains `expected`.
    #[track_caller]
    pub(crate) fn fails_with(&self, expected: &str) {
        let message = self.error();
        assert!(message.contains(expected), "{message}");
    }

    /// The outputs after so many runs of one operator.
    #[track_caller]
    pub(crate) fn repeated(&self, runs: usize) -> Result<Vec<Tensor>> {
        let workspace = self.fed();
        workspace.create_net(&NetDef::new("net").with_op(self.def.clone()))?;
        (0..runs).try_for_each(|_| workspace.run_net("net"))?;
        self.def.output.iter().map(|name| workspace.fetch(name)).collect()
    }

    fn fed(&self) -> Workspace {
        let workspace = Workspace::new();
        for (name, input) in self.def.input.iter().zip(&self.inputs) {
            workspace.feed(name, input.clone());
        }
        workspace
    }

    fn execute(&self) -> Result<Workspace> {
        let workspace = self.fed();
        workspace.run_operator_once(&self.def)?;
        Ok(workspace)
    }

    #[track_caller]
    pub(crate) fn outputs(&self) -> Vec<Tensor> {
        let workspace = self.execute().unwrap();
        self.def.output.iter().map(|name| workspace.fetch(name).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn output(&self) -> Tensor {
        self.output_at(0)
    }

    /// One output, which is the only one that must be a tensor.
    #[track_caller]
    fn output_at(&self, index: usize) -> Tensor {
        self.execute().unwrap().fetch(&self.def.output[index]).unwrap()
    }

    /// The whole message of the error that the run must give, which must not be a caught panic.
    #[track_caller]
    pub(crate) fn error(&self) -> String {
        let message = format!("{:#}", self.execute().unwrap_err());
        assert!(!message.contains("panicked"), "{message}");
        message
    }

    /// Holds the registered gradient of the first output against finite differences.
    #[track_caller]
    pub(crate) fn check_gradient(&self, inputs: &[usize]) {
        self.check_gradient_of(0, inputs);
    }

    #[track_caller]
    pub(crate) fn check_gradient_of(&self, output: usize, inputs: &[usize]) {
        let workspace = self.execute().unwrap();
        let weights = uniform(workspace.fetch(&self.def.output[output]).unwrap().shape());
        workspace.feed("dy", weights.clone());
        let mut output_grads = vec![None; self.def.output.len()];
        output_grads[output] = Some(Gradient::Dense("dy".into()));
        let (ops, gradients) = differentiate(&self.def, &output_grads).unwrap();
        ops.iter().try_for_each(|op| workspace.run_operator_once(op)).unwrap();

        for &input in inputs {
            let gradient =
                dense(&workspace, gradients[input].as_ref().unwrap(), &self.inputs[input]).unwrap();
            let loss_after = |element: usize, step| {
                let mut moved = self.clone();
                moved.inputs[input].data_mut::<f32>()?[element] += step;
                let weighted = &moved.output_at(output).view::<f32>()? * &weights.view::<f32>()?;
                Ok(weighted.mapv(f64::from).sum())
            };
            if let Err(error) =
                check_slopes(&Vec::from_iter(gradient.into_iter().map(f64::from)), loss_after)
            {
                panic!("{}: x{input}: {error:#}", self.def.r#type());
            }
        }
    }
}

fn dense(workspace: &Workspace, gradient: &Gradient, of: &Tensor) -> Result<Vec<f32>> {
    match gradient {
        Gradient::Dense(name) => {
            let gradient = workspace.fetch(name)?;
            assert_eq!(gradient.shape(), of.shape(), "the shape of `{name}`");
            Ok(gradient.data()?.to_vec())
        }
        Gradient::Sparse { indices, values } => {
            let indices = workspace.fetch(indices)?;
            let values = workspace.fetch(values)?;
            let rows: Vec<_> = match indices.data::<i32>() {
                Ok(rows) => rows.iter().map(|&row| row as usize).collect(),
                Err(_) => indices.data::<i64>()?.iter().map(|&row| row as usize).collect(),
            };
            let mut sums = vec![0.0; of.len()];
            let width = of.len() / of.shape()[0];
            for (position, value) in values.data::<f32>()?.iter().enumerate() {
                sums[rows[position / width] * width + position % width] += value;
            }
            Ok(sums)
        }
    }
}
