//! Showing results, and writing them to files.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio::blob::Blob;
use doppio::onnx::Map;
use doppio::prelude::*;
use doppio::tensor::{ByteString, with_dtype};
use serde_json::{Value, json};

use crate::files::image::ImageOptions;
use crate::files::{self, NamedTensors, TensorFormat};
use crate::inputs::split_name;

#[derive(clap::Args)]
pub(crate) struct OutputFiles {
    /// Write all results, or the one named, to an .npz, .npy, .png, .safetensors, .minidb,
    /// .lmdb or .leveldb file
    #[arg(short, long = "output", value_name = "[NAME=]FILE")]
    outputs: Vec<String>,
}

impl OutputFiles {
    pub(crate) fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    /// Finds mistakes before the run, which may be long. `names` are the results, if known.
    pub(crate) fn check(&self, names: Option<&[String]>) -> Result<()> {
        for argument in &self.outputs {
            let (name, path) = split_name(argument);
            let (format, path) = (format_of(Path::new(path))?, Path::new(path));
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            if let Some(folder) = folder {
                ensure!(
                    folder.is_dir(),
                    "cannot write {}: there is no such folder",
                    path.display()
                );
            }
            match (name, names) {
                (Some(name), Some(names)) => ensure!(
                    names.iter().any(|known| known == name),
                    "there is no result `{name}`; the results are {names:?}"
                ),
                (None, Some(names)) if matches!(format, None | Some(TensorFormat::Npy)) => ensure!(
                    names.len() == 1,
                    "{argument} holds one result; choose among {names:?} with --output NAME={argument}"
                ),
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn write(
        &self,
        results: &[(String, Tensor)],
        pictures: &ImageOptions,
    ) -> Result<()> {
        let names: Vec<_> = results.iter().map(|(name, _)| name.clone()).collect();
        self.check(Some(&names))?;
        for argument in &self.outputs {
            let (name, path) = split_name(argument);
            let index = names.iter().position(|known| Some(known.as_str()) == name);
            let (chosen, path) =
                (index.map_or(results, |index| &results[index..=index]), Path::new(path));
            match format_of(path)? {
                Some(format) => format.write(path, chosen)?,
                None => {
                    let (name, tensor) = &chosen[0];
                    pictures.write(path, tensor).with_context(|| format!("result `{name}`"))?;
                }
            }
        }
        Ok(())
    }
}

/// The tensors in an output. A sequence's are `name.0`, `name.1` and so on, and a map's `name.keys`
/// and `name.values`. Maps with the same keys, such as a batch's scores by class, give one row each.
pub(crate) fn results_in(name: &str, output: &Blob) -> Result<NamedTensors> {
    let parts = |name: &str, Map { keys, values }: Map| {
        [(format!("{name}.keys"), keys), (format!("{name}.values"), values)]
    };
    let numbered = (0..).map(|index: usize| format!("{name}.{index}"));
    Ok(if let Some(tensors) = output.downcast_ref::<Vec<Tensor>>() {
        numbered.zip(tensors.iter().cloned()).collect()
    } else if let Some(map) = output.downcast_ref::<Map>() {
        parts(name, map.clone()).into()
    } else if let Some(maps) = output.downcast_ref::<Vec<Map>>() {
        match stacked(maps)? {
            Some(table) => parts(name, table).into(),
            None => numbered.zip(maps).flat_map(|(name, map)| parts(&name, map.clone())).collect(),
        }
    } else if output.is_empty() {
        Vec::new()
    } else {
        vec![(name.to_owned(), output.tensor()?.to_device(Device::Cpu)?)]
    })
}

/// The keys that all the maps have, with a row of values for each map.
fn stacked(maps: &[Map]) -> Result<Option<Map>> {
    let shares_keys = |first: &&Map| maps.iter().all(|map| map.keys == first.keys);
    let Some(first) = maps.first().filter(shares_keys) else { return Ok(None) };
    let width = first.keys.len();
    let mut values = Tensor::zeros(first.values.dtype(), &[maps.len(), width])?;
    for (row, map) in maps.iter().enumerate() {
        values.copy_range(row * width, &map.values, 0, width)?;
    }
    Ok(Some(Map { keys: first.keys.clone(), values }))
}

/// `None` stands for a picture.
fn format_of(path: &Path) -> Result<Option<TensorFormat>> {
    match TensorFormat::of(path) {
        None if files::extension(path) != "png" => {
            bail!(
                "cannot write {}: its extension must be .png, {}",
                path.display(),
                TensorFormat::EXTENSIONS
            )
        }
        format => Ok(format),
    }
}

/// The element at `index`, in the shortest form that reads back exactly.
fn element(tensor: &Tensor, index: usize) -> Result<String> {
    if let Ok(strings) = tensor.data::<ByteString>() {
        return Ok(Value::from(String::from_utf8_lossy(&strings[index])).to_string());
    }
    with_dtype!(tensor.dtype(), T in every => anyhow::Ok(format!("{:?}", tensor.data::<T>()?[index])))
}

/// All of a short range, or else its two ends with a `None` between them.
fn ends(length: usize, shown: usize) -> Vec<Option<usize>> {
    if length <= shown {
        return (0..length).map(Some).collect();
    }
    let (first, last) = (0..shown / 2 - 1, length + 1 - shown / 2..length);
    first.map(Some).chain([None]).chain(last.map(Some)).collect()
}

/// The name, type and shape, and with `values` the corners of the tensor as a table.
pub(crate) fn to_text(name: &str, tensor: &Tensor, values: bool) -> Result<String> {
    let mut text = format!("{name}: {tensor}\n");
    if !values || tensor.is_empty() {
        return Ok(text);
    }
    let width = match *tensor.shape() {
        [_, 1] => 1,
        ref shape => shape.iter().rfind(|&&size| size > 1).copied().unwrap_or(1),
    };
    let mut rows = Vec::new();
    for row in ends(tensor.len() / width, 10) {
        let cell = |column: Option<usize>| match row.zip(column) {
            Some((row, column)) => element(tensor, row * width + column),
            None => Ok("...".to_owned()),
        };
        rows.push(ends(width, 8).into_iter().map(cell).collect::<Result<Vec<_>>>()?);
    }
    let cell_width = rows.iter().flatten().map(String::len).max().unwrap_or(0).min(24);
    for row in rows {
        row.iter().try_for_each(|cell| write!(text, "  {cell:>cell_width$}"))?;
        text.push('\n');
    }
    Ok(text)
}

/// With `values`, the elements in row-major order. JSON has no NaN or infinity, so those are null.
pub(crate) fn to_json(name: &str, tensor: &Tensor, values: bool) -> Result<Value> {
    let mut object = json!({"name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape()});
    if values {
        let value = |index| Ok(element(tensor, index)?.parse().unwrap_or(Value::Null));
        object["values"] = (0..tensor.len()).map(value).collect::<Result<Vec<_>>>()?.into();
    }
    Ok(object)
}
