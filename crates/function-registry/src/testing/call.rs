//! One call of a function, run in every mode and compared with expected outputs.

use anyhow::{Context, Result, ensure};
use doppio_tensor::{DType, Device, Tensor, f16, with_dtype};
use rand::RngExt;

use super::formula::as_f64;
use super::random::generate;
use super::sparse::Sparse;
use crate::{BoundFunction, BufferArg, BufferMut, FuncConfig, Mode};

pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) config: &'a FuncConfig,
    pub(super) inputs: &'a [Tensor],
    pub(super) sparse: Option<Sparse>,
}

impl Call<'_> {
    /// Zeroed outputs. `shapes` has an entry for each, which is set if the caller sizes it.
    pub(super) fn allocate(&self, shapes: &[Option<Vec<usize>>]) -> Result<Vec<Tensor>> {
        if let Some(shapes) = shapes.iter().map(Option::as_ref).collect::<Option<Vec<_>>>() {
            return shapes.into_iter().map(|shape| Tensor::zeros(DType::F32, shape)).collect();
        }
        let mut function = BoundFunction::new(self.name, Device::Cpu, self.config)?;
        let specs = function
            .infer(&Vec::from_iter(self.inputs.iter().map(BufferArg::from)), shapes.len())?;
        (0..shapes.len())
            .map(|index| Tensor::zeros(specs.dtype(index), specs.shape(index)))
            .collect()
    }

    /// Runs on `device`, with the input `in_place.0` held by the output `in_place.1` if given.
    pub(super) fn run(
        &self,
        device: Device,
        before: &[Tensor],
        modes: &[Mode],
        in_place: Option<(usize, usize)>,
    ) -> Result<Vec<Tensor>> {
        let mut function = BoundFunction::new(self.name, device, self.config)?;
        let placed = self
            .inputs
            .iter()
            .enumerate()
            .map(|(index, input)| input.to_device(function.input_device(index)));
        let placed = placed.collect::<Result<Vec<_>>>()?;
        let mut outputs =
            before.iter().map(|output| output.to_device(device)).collect::<Result<Vec<_>>>()?;
        let mut inputs: Vec<_> = placed.iter().map(BufferArg::from).collect();
        if let Some((input, output)) = in_place {
            outputs[output].copy_from(&placed[input])?;
            let held =
                BufferArg::in_output(output, device, inputs[input].dtype, inputs[input].shape)?;
            inputs[input].source = held.source;
        }
        let buffers = outputs
            .iter_mut()
            .zip(modes)
            .map(|(output, &mode)| BufferMut::from(output).with_mode(mode));
        function.calc(&inputs, &mut Vec::from_iter(buffers))?;
        outputs.iter().map(|output| output.to_device(Device::Cpu)).collect()
    }

    pub(super) fn check(
        &self,
        device: Device,
        expected: &[Tensor],
        in_place: &[(usize, usize)],
    ) -> Result<()> {
        let before = expected.iter().map(prefilled).collect::<Result<Vec<_>>>()?;
        // Each output's mode is its own, so they alternate as well as agree.
        let patterns = [
            [Mode::Assign; 2],
            [Mode::Add; 2],
            [Mode::Assign, Mode::Add],
            [Mode::Add, Mode::Assign],
        ];
        let mode_runs = patterns[..if expected.len() > 1 { 4 } else { 2 }]
            .iter()
            .map(|pattern| (pattern, None));
        for (pattern, pair) in
            mode_runs.chain(in_place.iter().map(|&pair| (&patterns[0], Some(pair))))
        {
            let modes: Vec<_> = pattern.iter().copied().cycle().take(expected.len()).collect();
            let outputs = match self.sparse {
                Some(sparse) => {
                    vec![sparse.run(self, device, &before[0], modes[0], &expected[0])?]
                }
                None => self.run(device, &before, &modes, pair)?,
            };
            for (index, output) in outputs.iter().enumerate() {
                let added = (modes[index] == Mode::Add).then(|| &before[index]);
                compare(output, &expected[index], added).with_context(|| {
                    format!("output {index} with modes {modes:?} and in-place pair {pair:?}")
                })?;
            }
        }
        Ok(())
    }
}

/// Floats are random. Integers are 1 and flags are mixed, so that both modes leave a trace.
fn prefilled(like: &Tensor) -> Result<Tensor> {
    let shape = like.shape();
    match like.dtype() {
        DType::F16 => Ok(generate(shape, |rng| f16::from_f32(rng.random()))),
        DType::F32 => Ok(generate::<f32>(shape, RngExt::random)),
        DType::F64 => Ok(generate::<f64>(shape, RngExt::random)),
        DType::Bool => Ok(generate::<bool>(shape, RngExt::random)),
        integer => {
            with_dtype!(integer, T in [i8, i16, i32, i64, u8, u16, u32, u64] => Ok(generate::<T>(shape, |_| 1)))
        }
    }
}

/// Holds `found` against `expected`, plus `added` if given. Floats may differ by a fraction of the
/// largest expected magnitude, since summing in another order errs on that scale.
fn compare(found: &Tensor, expected: &Tensor, added: Option<&Tensor>) -> Result<()> {
    let dtype = expected.dtype();
    ensure!(
        found.dtype() == dtype && found.shape() == expected.shape(),
        "expected {expected}, found {found}"
    );
    let mut expected = as_f64(expected)?;
    for (sum, term) in expected.iter_mut().zip(added.map(as_f64).transpose()?.unwrap_or_default()) {
        *sum = if dtype == DType::Bool { sum.max(term) } else { *sum + term };
    }
    let scale = expected
        .iter()
        .filter(|value| value.is_finite())
        .fold(0.1, |max, value| value.abs().max(max));
    let tolerance = match dtype {
        DType::F16 => 2e-3 * scale,
        DType::F32 | DType::F64 => 1e-4 * scale,
        _ => 0.0,
    };
    let wraps_at =
        if added.is_some() && !dtype.is_float() { 256f64.powi(dtype.size() as i32) } else { 0.0 };
    for (index, (found, expected)) in as_f64(found)?.into_iter().zip(expected).enumerate() {
        let close = found == expected
            || (found - expected).abs() <= tolerance
            || expected - found == wraps_at;
        ensure!(close, "element {index}: expected {expected}, found {found}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_and_a_missed_addition_fail() {
        let [one, two, nan] = [1.0, 2.0, f32::NAN].map(Tensor::scalar);
        assert!(compare(&two, &one, Some(&one)).is_ok());
        assert!(compare(&one, &one, Some(&one)).is_err());
        assert!(compare(&nan, &one, None).is_err());
        assert!(compare(&nan, &nan, None).is_err());
    }
}
