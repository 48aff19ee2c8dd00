//! What `--input` names, as tensors.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use doppio::onnx::ValueType;
use doppio::prelude::*;
use doppio::tensor::{Element, f16};
use serde_json::Value;

use crate::files::image::ImageOptions;
use crate::files::{File, Kind, NamedTensors};
use crate::model::Loaded;

#[derive(clap::Args)]
pub(crate) struct Inputs {
    /// An input: an .npz file of several, or [NAME=] and an .npy file, a PNG or JPEG picture, or
    /// numbers such as '[[1, 2]]' or 'int32:[3]'. Those without a name go in the model's order
    #[arg(short, long = "input", value_name = "[NAME=]VALUE")]
    inputs: Vec<String>,
    #[command(flatten)]
    pub(crate) pictures: ImageOptions,
}

/// Splits `NAME=VALUE`, unless all of it is a file.
pub(crate) fn split_name(argument: &str) -> (Option<&str>, &str) {
    match argument.split_once('=') {
        Some((name, value)) if !Path::new(argument).exists() => (Some(name), value),
        _ => (None, argument),
    }
}

/// An input whose name, and so whose reader, may not be known yet.
enum Pending {
    Tensor(Tensor),
    Picture(File),
    /// Numbers or lists, and the type that was written before them.
    Literal(Value, Option<DType>),
}

impl Inputs {
    /// Reads the inputs. Those without a name take the model's free ones, in order.
    pub(crate) fn read(&self, model: Option<&Loaded>) -> Result<NamedTensors> {
        let predictor = model.map(|model| &model.predictor);
        let names = predictor.map(|model| [model.inputs(), model.optional_inputs()].concat());
        let names = &names.unwrap_or_default()[..];
        let mut pending = Vec::new();
        for argument in &self.inputs {
            pending.extend(read_argument(argument)?);
        }
        let given: Vec<_> = pending.iter().filter_map(|(name, _)| name.clone()).collect();
        let mut free = names.iter().filter(|name| !given.contains(name)).cloned();

        let mut tensors = NamedTensors::new();
        for (name, input) in pending {
            let name = name.or_else(|| free.next()).with_context(|| match names {
                [] => "an input needs a name here, as in --input NAME=FILE".to_owned(),
                _ => format!("too many inputs were given; the model takes {names:?}"),
            })?;
            let tensor = match input {
                Pending::Tensor(tensor) => tensor,
                Pending::Picture(file) => {
                    let options = model.map(|model| model.picture_options(&self.pictures, &name));
                    file.parse(|bytes| options.as_ref().unwrap_or(&self.pictures).read(bytes))?
                }
                Pending::Literal(value, written) => {
                    let dtype = match model.and_then(|model| model.declared(&name)) {
                        Some(&ValueType::Tensor(declared, _)) => declared,
                        _ => DType::F32,
                    };
                    let tensor = from_json(&value, written.unwrap_or(dtype));
                    tensor.with_context(|| format!("input `{name}`"))?
                }
            };
            // A later one wins, so that one value of an archive can be replaced.
            tensors.retain(|(earlier, _)| *earlier != name);
            tensors.push((name, tensor));
        }
        Ok(tensors)
    }
}

fn read_argument(argument: &str) -> Result<Vec<(Option<String>, Pending)>> {
    let (name, value) = split_name(argument);
    let name = name.map(str::to_owned);
    if !Path::new(value).exists()
        && let Some(literal) = literal(value)
    {
        let literal = literal.with_context(|| format!("--input {argument}"))?;
        return Ok(vec![(name, literal)]);
    }

    let file = File::read(Path::new(value))?;
    let mut tensors = match file.kind() {
        Kind::Image => return Ok(vec![(name, Pending::Picture(file))]),
        Kind::Npy => return Ok(vec![(name, Pending::Tensor(file.array()?))]),
        _ => file.named_tensors()?,
    };
    if let Some(name) = name {
        let index = tensors.iter().position(|(stored, _)| *stored == name || tensors.len() == 1);
        let index =
            index.with_context(|| format!("{value} holds several tensors, and no `{name}`"))?;
        return Ok(vec![(Some(name), Pending::Tensor(tensors.swap_remove(index).1))]);
    }
    // `numpy.savez` calls arrays without a name `arr_0`, `arr_1` and so on.
    let is_unnamed =
        |name: &str| name.strip_prefix("arr_").is_some_and(|n| n.parse::<u32>().is_ok());
    let pending = |(name, tensor): (String, _)| {
        ((!is_unnamed(&name)).then_some(name), Pending::Tensor(tensor))
    };
    Ok(tensors.into_iter().map(pending).collect())
}

/// Parses a JSON number or nested list, after an optional type. `None` if it is meant as a path.
fn literal(text: &str) -> Option<Result<Pending>> {
    let typed = text.split_once(':').and_then(|(name, rest)| Some((DType::from_name(name)?, rest)));
    let (dtype, json) = typed.map_or((None, text), |(dtype, json)| (Some(dtype), json));
    let is_literal = typed.is_some() || json.starts_with('[') || json.parse::<f64>().is_ok();
    is_literal.then(|| Ok(Pending::Literal(serde_json::from_str(json)?, dtype)))
}

fn from_json(value: &Value, dtype: DType) -> Result<Tensor> {
    let mut shape = Vec::new();
    let mut level = vec![value];
    while let Some(Value::Array(first)) = level.first() {
        shape.push(first.len());
        let rows = level.iter().map(|row| row.as_array().filter(|row| row.len() == first.len()));
        let rows: Vec<_> = rows.collect::<Option<_>>().context("the lists differ in length")?;
        level = rows.into_iter().flatten().collect();
    }

    fn collect<T: Element>(
        shape: &[usize],
        values: &[&Value],
        convert: fn(&Value) -> Option<T>,
    ) -> Result<Tensor> {
        let converted = values.iter().map(|value| {
            convert(value).ok_or_else(|| anyhow!("expected {}, found {value}", T::DTYPE))
        });
        Tensor::from_slice(shape, &converted.collect::<Result<Vec<_>>>()?)
    }
    match dtype {
        DType::F32 => collect(&shape, &level, |value| Some(value.as_f64()? as f32)),
        DType::F16 => collect(&shape, &level, |value| value.as_f64().map(f16::from_f64)),
        DType::F64 => collect(&shape, &level, Value::as_f64),
        DType::I32 => collect(&shape, &level, |value| i32::try_from(value.as_i64()?).ok()),
        DType::I64 => collect(&shape, &level, Value::as_i64),
        DType::U8 => collect(&shape, &level, |value| u8::try_from(value.as_i64()?).ok()),
        DType::Bool => collect(&shape, &level, Value::as_bool),
        DType::String => collect(&shape, &level, |value| Some(value.as_str()?.as_bytes().to_vec())),
        _ => bail!("give {dtype} values in an .npy file"),
    }
}
