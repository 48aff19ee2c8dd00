//! Weights in the safetensors format, which other frameworks read and write.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio_file::{foreign_format, write_atomically};
use doppio_proto::__private::read_file;
use doppio_tensor::{DType, Device, Tensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

const TYPES: [(Dtype, DType); 12] = [
    (Dtype::F16, DType::F16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::BOOL, DType::Bool),
];

/// Writes named tensors as a safetensors file, which replaces any old one only once it is whole.
///
/// # Errors
/// If a name repeats, a tensor holds strings or is not on the CPU, or writing fails.
pub fn write<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    write_atomically(path, |file| {
        ensure!(cfg!(target_endian = "little"), "safetensors needs a little-endian machine");
        let mut names = HashSet::from(["__metadata__"]);
        let mut views = Vec::new();
        for (name, tensor) in tensors {
            ensure!(names.insert(name), "the name `{name}` is taken");
            views.push((name, view(tensor).with_context(|| format!("tensor `{name}`"))?));
        }
        Ok(file.write_all(&safetensors::serialize(views, None)?)?)
    })
}

fn view(tensor: &Tensor) -> Result<TensorView<'_>> {
    let stored = TYPES.iter().find(|&&(_, dtype)| dtype == tensor.dtype());
    let (Some(&(stored, _)), Some(bytes)) = (stored, tensor.bytes()) else {
        bail!("expected numbers on {}, found {tensor}", Device::Cpu);
    };
    Ok(TensorView::new(stored, tensor.shape().to_vec(), bytes)?)
}

/// Reads the tensors of a safetensors file, sorted by name. `bfloat16` becomes `float32`.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    read_file(path)
        .and_then(|bytes| from_bytes(&bytes))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Like [`read`], for the contents of a file.
pub fn from_bytes(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    ensure!(cfg!(target_endian = "little"), "safetensors needs a little-endian machine");
    let file = SafeTensors::deserialize(bytes).with_context(|| match foreign_format(bytes) {
        Some(what) => format!("it is {what}"),
        None => "it is truncated, damaged or not a safetensors file".to_owned(),
    })?;
    let mut views = file.tensors();
    views.sort_by(|(a, _), (b, _)| a.cmp(b));
    let convert = |(name, view)| {
        let tensor = to_tensor(&view).with_context(|| format!("tensor `{name}`"))?;
        Ok((name, tensor))
    };
    views.into_iter().map(convert).collect()
}

fn to_tensor(view: &TensorView) -> Result<Tensor> {
    let shape = view.shape();
    let bytes = view.data();
    match view.dtype() {
        Dtype::BF16 => {
            let widen = |&[low, high]: &[u8; 2]| f32::from_le_bytes([0, 0, low, high]);
            Tensor::from_slice(shape, &bytes.as_chunks().0.iter().map(widen).collect::<Vec<_>>())
        }
        Dtype::BOOL => {
            Tensor::from_slice(shape, &bytes.iter().map(|&byte| byte != 0).collect::<Vec<_>>())
        }
        stored => {
            let known = TYPES.iter().find(|&&(known, _)| known == stored);
            let &(_, dtype) = known.with_context(|| format!("type {stored:?} is not supported"))?;
            let mut tensor = Tensor::zeros(dtype, shape)?;
            tensor.bytes_mut().context("it is not made of numbers")?.copy_from_slice(bytes);
            Ok(tensor)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_comes_back() -> Result<()> {
        let mut tensors = Vec::new();
        for (index, (_, dtype)) in TYPES.into_iter().enumerate() {
            let mut tensor = Tensor::zeros(dtype, [&[][..], &[0, 2], &[2, 3]][index % 3])?;
            tensor.bytes_mut().unwrap().fill(1);
            tensors.push((format!("{index:02}"), tensor));
        }
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("weights.safetensors");
        write(&path, tensors.iter().map(|(name, tensor)| (&**name, tensor)))?;
        assert_eq!(read(&path)?, tensors);
        Ok(())
    }

    #[test]
    fn bfloat16_is_widened_and_a_cut_file_is_refused() -> Result<()> {
        let header = br#"{"w":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}"#;
        let file = [&(header.len() as u64).to_le_bytes()[..], header, &[0xc0, 0x3f]].concat();
        assert_eq!(from_bytes(&file)?, [("w".to_owned(), Tensor::from_slice(&[1], &[1.5_f32])?)]);
        assert!(from_bytes(&file[..file.len() - 1]).unwrap_err().to_string().contains("truncated"));
        Ok(())
    }
}
