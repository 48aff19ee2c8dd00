//! The native half of `doppio.Function`.

use anyhow::{Context, bail};
use doppio::function::{
    BoundFunction, BufferArg, BufferMut, ConfigValue, FuncConfig, Mode, SparseFormat, SparsePattern,
};
use doppio::tensor::{Device, Tensor};
use doppio_process::sync::Mutex;
use numpy::PyReadwriteArray1;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict};

use crate::arrays::ArraySource;
use crate::error::Result;

/// What errors call a function's state.
const WHAT: &str = "the state of this function";

/// A bound function, with tensors that its arguments are copied into.
#[pyclass(name = "Function", module = "doppio._doppio", frozen)]
pub(crate) struct PyFunction(Mutex<State>);

struct State {
    function: BoundFunction,
    arguments: Vec<Staged>,
}

/// An argument as Python describes it: its elements, and its pattern if it is sparse.
struct Argument {
    values: ArraySource,
    sparse: Option<(SparseFormat, [usize; 2], [ArraySource; 2])>,
}

#[derive(Default)]
struct Staged {
    name: String,
    values: Tensor,
    pattern: [Tensor; 2],
}

type Described<'py> = (Bound<'py, PyAny>, Option<(bool, [usize; 2], [Bound<'py, PyAny>; 2])>);

#[pymethods]
impl PyFunction {
    #[new]
    fn new(name: &str, keys: &Bound<PyDict>, device: &str) -> Result<Self> {
        let mut config = FuncConfig::new();
        for (key, value) in keys {
            let key = key.extract::<String>()?;
            config
                .set(&key, config_value(&value, true).with_context(|| format!("key `{key}`"))?)?;
        }
        let function = BoundFunction::new(name, device.parse()?, &config)?;
        Ok(Self(Mutex::new(State { function, arguments: Vec::new() })))
    }

    /// Checks the arguments, and counts the floating-point operations.
    fn flops(&self, py: Python, inputs: Vec<Described>, outputs: Vec<Described>) -> Result<u64> {
        let inputs = Argument::all(inputs)?;
        let outputs = Argument::all(outputs)?;
        let modes = vec![Mode::Assign; outputs.len()];
        Ok(py.detach(|| {
            self.0.checked_lock(WHAT)?.call(&inputs, &outputs, &modes, |f, x, y| f.flops(x, y))
        })?)
    }

    /// Computes, and writes the bytes of each output to its entry of `results`.
    fn calc(
        &self,
        py: Python,
        inputs: Vec<Described>,
        outputs: Vec<Described>,
        adds: Vec<bool>,
        mut results: Vec<PyReadwriteArray1<u8>>,
    ) -> Result<()> {
        let inputs = Argument::all(inputs)?;
        let outputs = Argument::all(outputs)?;
        let modes: Vec<_> =
            adds.into_iter().map(|add| if add { Mode::Add } else { Mode::Assign }).collect();
        let results = results
            .iter_mut()
            .map(|result| result.as_slice_mut())
            .collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(py.detach(|| {
            let mut state = self.0.checked_lock(WHAT)?;
            state.call(&inputs, &outputs, &modes, BoundFunction::calc)?;
            for (result, Staged { values, .. }) in
                results.into_iter().zip(&state.arguments[inputs.len()..])
            {
                let downloaded = (!values.device().is_host())
                    .then(|| values.to_device(Device::Cpu))
                    .transpose()?;
                let bytes = downloaded
                    .as_ref()
                    .unwrap_or(values)
                    .bytes()
                    .filter(|bytes| bytes.len() == result.len());
                result.copy_from_slice(bytes.context("an output must hold numbers")?);
            }
            anyhow::Ok(())
        })?)
    }
}

impl Argument {
    fn all(described: Vec<Described>) -> PyResult<Vec<Self>> {
        let convert = |(values, sparse): Described| {
            let sparse = sparse.map(|(by_rows, shape, [starts, indices])| {
                let format = if by_rows { SparseFormat::Csr } else { SparseFormat::Csc };
                PyResult::Ok((
                    format,
                    shape,
                    [ArraySource::new(&starts)?, ArraySource::new(&indices)?],
                ))
            });
            Ok(Self { values: ArraySource::new(&values)?, sparse: sparse.transpose()? })
        };
        described.into_iter().map(convert).collect()
    }

    /// Copies the argument, and checks its pattern if it has one.
    fn stage<'a>(
        &self,
        device: Device,
        values: &mut Tensor,
        pattern: &'a mut [Tensor; 2],
    ) -> anyhow::Result<Option<SparsePattern<'a>>> {
        self.values.copy_into(values, device)?;
        let Some((format, shape, sources)) = &self.sparse else { return Ok(None) };
        for (source, tensor) in sources.iter().zip(pattern.iter_mut()) {
            source.copy_into(tensor, Device::Cpu)?;
        }
        SparsePattern::new(*format, *shape, pattern[0].data()?, pattern[1].data()?).map(Some)
    }
}

impl State {
    fn call<T>(
        &mut self,
        inputs: &[Argument],
        outputs: &[Argument],
        modes: &[Mode],
        method: impl FnOnce(&mut BoundFunction, &[BufferArg], &mut [BufferMut]) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.arguments.resize_with(inputs.len() + outputs.len(), Staged::default);
        let mut staged = Vec::new();
        for (index, (argument, Staged { name, values, pattern })) in
            inputs.iter().chain(outputs).zip(&mut self.arguments).enumerate()
        {
            let device;
            (*name, device) = match index.checked_sub(inputs.len()) {
                None => (format!("inputs[{index}]"), self.function.input_device(index)),
                Some(index) => (format!("outputs[{index}]"), self.function.device()),
            };
            let pattern =
                argument.stage(device, values, pattern).with_context(|| format!("`{name}`"))?;
            staged.push((&*name, values, pattern));
        }

        let (staged_inputs, staged_outputs) = staged.split_at_mut(inputs.len());
        let inputs = staged_inputs.iter().map(|(name, values, pattern)| {
            let input = BufferArg::from(&**values).named(name);
            pattern.as_ref().map_or(Ok(input), |pattern| input.with_pattern(pattern))
        });
        let outputs =
            staged_outputs.iter_mut().zip(modes).map(|((name, values, pattern), &mode)| {
                let output = BufferMut::from(&mut **values).named(name).with_mode(mode);
                if let Some(pattern) = pattern { output.with_pattern(pattern) } else { Ok(output) }
            });
        method(
            &mut self.function,
            &inputs.collect::<anyhow::Result<Vec<_>>>()?,
            &mut outputs.collect::<anyhow::Result<Vec<_>>>()?,
        )
    }
}

fn config_value(value: &Bound<PyAny>, may_be_list: bool) -> anyhow::Result<ConfigValue> {
    Ok(if let Ok(flag) = value.cast::<PyBool>() {
        flag.is_true().into()
    } else if let Ok(text) = value.extract::<String>() {
        text.into()
    } else if let Some(items) = value.try_iter().ok().filter(|_| may_be_list) {
        ConfigValue::List(
            items.map(|item| config_value(&item?, false)).collect::<anyhow::Result<_>>()?,
        )
    } else if let Ok(int) = value.extract::<i64>() {
        int.into()
    } else if let Ok(float) = value.extract::<f64>() {
        float.into()
    } else {
        bail!(
            "expected a flag, a number, text or a list of those, found {}",
            value.get_type().name()?
        )
    })
}
