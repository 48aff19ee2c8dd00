//! The results of a run, and the files that `--output` writes them to.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio::blob::Blob;
use doppio::onnx::Map;
use doppio::prelude::*;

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
