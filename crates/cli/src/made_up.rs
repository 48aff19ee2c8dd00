//! Inputs for `profile` that the user does not have to supply.

use anyhow::{Context, Result, bail, ensure};
use doppio::onnx::{Port, Size, ValueType};
use doppio::prelude::*;
use doppio::tensor::{f16, with_dtype};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::files::NamedTensors;
use crate::terminal::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "Made-up inputs")]
pub(crate) struct MadeUpInputs {
    /// Make up this input, with these sizes: data=1x3x224x224
    #[arg(long = "shape", value_name = "NAME=SIZES", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// The size of a dimension that an ONNX model names: batch=8 [default: 1]
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, sizes) = text.rsplit_once('=').context("expected NAME=SIZES, as in data=1x3x8x8")?;
    let sizes = sizes.split_terminator(['x', ',']).map(|size| size.trim().parse());
    Ok((name.to_owned(), sizes.collect::<Result<_, _>>()?))
}

fn parse_dim(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("expected NAME=N, as in batch=8")?;
    Ok((name.to_owned(), size.parse()?))
}

impl MadeUpInputs {
    /// Adds each input that has a `--shape`, and each of the `declared` ones that is not yet there.
    pub(crate) fn complete(&self, inputs: &mut NamedTensors, declared: &[Port]) -> Result<()> {
        self.check_dims(declared)?;
        let shaped = self.shapes.iter().map(|(name, _)| name);
        for name in declared.iter().map(|port| &port.name).chain(shaped) {
            let declared = declared.iter().find(|port| port.name == *name);
            let value_type = declared.map(|port| &port.value_type);
            let is_given = inputs.iter().any(|(given, _)| given == name);
            if is_given || matches!(value_type, Some(ValueType::Optional(_))) {
                continue;
            }
            let tensor = self.tensor(name, value_type);
            let tensor = tensor.with_context(|| format!("cannot make up the input `{name}`"))?;
            eprintln!("note: making up {}: {tensor}", printable(name));
            inputs.push((name.clone(), tensor));
        }
        Ok(())
    }

    fn check_dims(&self, declared: &[Port]) -> Result<()> {
        let mut known = std::collections::BTreeSet::new();
        for port in declared {
            if let ValueType::Tensor(_, Some(sizes)) = &port.value_type {
                known.extend(sizes.iter().filter_map(name_of));
            }
        }
        for (name, _) in &self.dims {
            ensure!(known.contains(name), "no input has a dimension `{name}`; they have {known:?}");
        }
        Ok(())
    }

    fn tensor(&self, name: &str, declared: Option<&ValueType>) -> Result<Tensor> {
        let (dtype, sizes) = match declared {
            None => (DType::F32, None),
            Some(ValueType::Tensor(dtype, sizes)) => (*dtype, sizes.as_ref()),
            Some(other) => bail!("expected a tensor, found {other}"),
        };
        let size = |size: &Size| {
            let given = self.dims.iter().rfind(|(name, _)| name_of(size) == Some(name));
            size.fixed().or(given.map(|&(_, size)| size)).unwrap_or(1)
        };
        let given = self.shapes.iter().rfind(|(given, _)| given == name);
        let shape = given.map(|(_, shape)| shape.clone());
        let shape = shape.or_else(|| Some(sizes?.iter().map(size).collect()));
        filled(dtype, &shape.context("its rank is not declared, so give --shape")?)
    }
}

fn name_of(size: &Size) -> Option<&String> {
    if let Size::Named(name) = size { Some(name) } else { None }
}

/// Floats are random, as zeros would let kernels skip work. Integers and flags are 1, which is valid
/// as an index, a length and a mask.
fn filled(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let mut rng = SmallRng::seed_from_u64(0);
    match dtype {
        DType::F32 => tensor.data_mut::<f32>()?.fill_with(|| rng.random()),
        DType::F64 => tensor.data_mut::<f64>()?.fill_with(|| rng.random()),
        DType::F16 => tensor.data_mut()?.fill_with(|| f16::from_f32(rng.random())),
        DType::I64 | DType::I32 | DType::U8 | DType::Bool => {
            with_dtype!(dtype, T in [i64, i32, u8, bool] => {
                tensor.data_mut().map(|elements| elements.fill(T::from(true)))
            })?;
        }
        _ => {}
    }
    Ok(tensor)
}
