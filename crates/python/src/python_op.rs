//! Operators that call Python. `doppio.caffe2._python_op` is the other half.

use anyhow::{Result, ensure};
use doppio::blob::BlobHandle;
use doppio::net::gradient::Backward;
use doppio::net::{ControlOperator, OpContext, RunContext, register_operator};
use pyo3::prelude::*;

use crate::blob::PyBlob;
use crate::error::Reraised;
use crate::workspace::PyWorkspace;

/// A control operator, because it must hold no blob while it waits for the GIL.
struct CallPython(Py<PyAny>);

impl CallPython {
    fn new(cx: &OpContext) -> Result<Self> {
        let def = cx.def();
        let named = |names: &[String], blobs: &[BlobHandle]| -> Vec<_> {
            names.iter().cloned().zip(blobs.iter().cloned().map(PyBlob)).collect()
        };
        let arguments = (
            cx.required_arg::<String>("token")?,
            def.r#type() == "PythonGradient",
            named(&def.input, cx.inputs()),
            named(&def.output, cx.outputs()),
        );
        Python::attach(|py| {
            Ok(Self(
                py.import("doppio.caffe2._python_op")?.call_method1("create", arguments)?.unbind(),
            ))
        })
    }
}

impl ControlOperator for CallPython {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let workspace = PyWorkspace(cx.workspace().clone());
        Ok(Python::attach(|py| self.0.call1(py, (workspace,)).map(drop)).map_err(Reraised)?)
    }
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    let chosen = |argument: &str, count: usize| {
        let indices: Vec<usize> = forward.get_arg(argument)?.unwrap_or_default();
        ensure!(indices.iter().all(|&index| index < count), "`{argument}` must be below {count}");
        Ok(if indices.is_empty() { (0..count).collect() } else { indices })
    };
    let mut inputs: Vec<_> = forward.input.iter().chain(&forward.output).map(|s| &**s).collect();
    for index in chosen("grad_output_indices", forward.output.len())? {
        inputs.push(backward.output_grad(index)?);
    }
    let of = chosen("grad_input_indices", forward.input.len())?;
    let outputs: Vec<_> = of.into_iter().map(|index| backward.input_grad(index)).collect();
    backward.call("PythonGradient", &inputs, &outputs);
    Ok(())
}

register_operator! {
    /// Calls a Python function with the inputs and the outputs.
    Python = CallPython::new, inputs: 0.., outputs: 0.., in_place_if: |_, _| true,
        gradient: gradient;

    /// Calls the gradient function of a `Python` operator.
    PythonGradient = CallPython::new, inputs: 0.., outputs: 0.., in_place_if: |_, _| true;
}
