//! NumPy's `.npy` format: a Python dictionary that gives the type and shape, then the elements.
//!
//! `npyz` reads and writes the dictionary. The elements are moved here as plain bytes, since their
//! type is known only at run time.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use doppio::tensor::{ByteString, DType, MAX_TENSOR_BYTES, Tensor, element_count};
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_RANK: usize = 64;

/// NumPy's kind for each type. Together with the size in bytes, it identifies the type.
const TYPES: [(TypeChar, DType); 12] = [
    (TypeChar::Float, DType::F16),
    (TypeChar::Float, DType::F32),
    (TypeChar::Float, DType::F64),
    (TypeChar::Int, DType::I8),
    (TypeChar::Int, DType::I16),
    (TypeChar::Int, DType::I32),
    (TypeChar::Int, DType::I64),
    (TypeChar::Uint, DType::U8),
    (TypeChar::Uint, DType::U16),
    (TypeChar::Uint, DType::U32),
    (TypeChar::Uint, DType::U64),
    (TypeChar::Bool, DType::Bool),
];

/// Reads the header. `npyz` trusts its length, its nesting and its sizes, so those are checked first.
fn read_header(reader: &mut impl Read) -> Result<NpyHeader> {
    let start = take(reader, 8)?;
    ensure!(start.starts_with(MAGIC), "it is not an .npy array");
    let length_bytes = take(reader, if start[6] == 1 { 2 } else { 4 })?;
    let length = length_bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    ensure!(length <= 1 << 16, "the array's header is too long");
    let text = String::from_utf8_lossy(&take(reader, length)?).into_owned();
    let damaged = || format!("the array's header is damaged: {:.100}", text.trim());

    ensure!(!text.contains("[("), "arrays of records are not supported");
    // A plain array has one dictionary and one tuple, and a date has its unit in brackets.
    ensure!(text.matches(['{', '(', '[']).count() <= 3, damaged());
    let (_, rest) = text.split_once('(').with_context(damaged)?;
    let (sizes, _) = rest.split_once(')').with_context(damaged)?;
    // Python 2 wrote long integers as `3L`.
    let plain_sizes = sizes.replace('L', " ");
    let shape = plain_sizes.trim().split_terminator(',').map(|size| size.trim().parse::<usize>());
    let shape = shape.map(|size| Some(size.ok()?.max(1))).collect::<Option<Vec<_>>>();
    element_count(&shape.filter(|shape| shape.len() <= MAX_RANK).with_context(damaged)?)?;

    let plain_text = text.replace(&format!("({sizes})"), &format!("({plain_sizes})"));
    let header = [start, length_bytes, plain_text.into_bytes()].concat();
    NpyHeader::from_reader(header.as_slice()).with_context(damaged)
}

fn dtype_of(stored: &TypeStr) -> Result<DType> {
    let kind = stored.type_char();
    let size = stored.size_field();
    match kind {
        TypeChar::Object => {
            bail!("it holds pickled Python objects; save an array of numbers or strings")
        }
        TypeChar::ByteStr | TypeChar::UnicodeStr if size > 0 => Ok(DType::String),
        _ => TYPES
            .into_iter()
            .find_map(|(known, dtype)| {
                (known == kind && dtype.size() as u64 == size).then_some(dtype)
            })
            .with_context(|| format!("NumPy's type `{kind}{size}` is not supported")),
    }
}

/// Where the element that column-major order has at `index` lies in row-major order.
fn transposed(mut index: usize, shape: &[usize]) -> usize {
    let mut position = 0;
    for &size in shape {
        position = position * size + index % size;
        index /= size;
    }
    position
}

/// Grows with what arrives, so that a header cannot claim memory that the file does not back.
fn take(reader: &mut impl Read, length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match reader.take(length as u64).read_to_end(&mut bytes) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => ensure!(
            bytes.len() == length,
            "the array is truncated: {} of {length} bytes are there",
            bytes.len()
        ),
    }
    Ok(bytes)
}

/// Reads an array in either order and either endianness.
pub(super) fn read(reader: &mut impl Read) -> Result<Tensor> {
    let header = read_header(reader)?;
    let npyz::DType::Plain(stored) = header.dtype() else {
        bail!("arrays of records are not supported");
    };
    let dtype = dtype_of(&stored)?;
    let size = stored.num_bytes().context("its elements are too large")?;
    let shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
    let length = element_count(&shape)?.saturating_mul(size);
    MAX_TENSOR_BYTES.check(length)?;
    let mut bytes = take(reader, length)?;

    let is_unicode = stored.type_char() == TypeChar::UnicodeStr;
    let is_swapped =
        ![Endianness::Irrelevant, Endianness::of_machine()].contains(&stored.endianness());
    if is_swapped && stored.type_char() != TypeChar::ByteStr {
        bytes.chunks_exact_mut(if is_unicode { 4 } else { size }).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }

    let mut tensor = Tensor::zeros(dtype, &shape)?;
    let is_row_major = header.order() == Order::C;
    let position = |index| if is_row_major { index } else { transposed(index, &shape) };
    let items = bytes.chunks_exact(size).enumerate().map(|(index, item)| (position(index), item));
    match tensor.bytes_mut() {
        Some(memory) if is_row_major => memory.copy_from_slice(&bytes),
        Some(memory) => {
            items.for_each(|(at, item)| memory[at * size..][..size].copy_from_slice(item))
        }
        None => {
            let strings = tensor.data_mut()?;
            for (at, item) in items {
                strings[at] = to_string(item, is_unicode)?;
            }
        }
    }
    Ok(tensor)
}

/// Strings are padded with zeros, and those of type `U` are in UTF-32.
fn to_string(item: &[u8], is_unicode: bool) -> Result<ByteString> {
    let mut string = item.to_vec();
    if is_unicode {
        let decode = |&code: &[u8; 4]| char::from_u32(u32::from_ne_bytes(code));
        let text: Option<String> = item.as_chunks().0.iter().map(decode).collect();
        string = text.context("a string is not valid Unicode")?.into_bytes();
    }
    while string.pop_if(|byte| *byte == 0).is_some() {}
    Ok(string)
}

pub(super) fn write(writer: &mut impl Write, tensor: &Tensor) -> Result<()> {
    ensure!(tensor.rank() <= MAX_RANK, "NumPy has at most {MAX_RANK} dimensions");
    let strings = tensor.data::<ByteString>().unwrap_or_default();
    let width = strings.iter().map(Vec::len).fold(1, usize::max);
    let order = Endianness::of_machine();
    let stored = match TYPES.into_iter().find(|&(_, dtype)| dtype == tensor.dtype()) {
        Some((kind, dtype)) => format!("{order}{kind}{}", dtype.size()),
        None if tensor.dtype() == DType::String => format!("|S{width}"),
        None => bail!("NumPy has no type for {}", tensor.dtype()),
    };
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(stored.parse()?))
        .shape(&shape)
        .writer(&mut *writer)
        .write_header_only()?;

    writer.write_all(tensor.bytes().unwrap_or_default())?;
    for string in strings {
        writer.write_all(string)?;
        writer.write_all(&vec![0; width - string.len()])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(description: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header =
            format!("{{'descr': {description}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        [MAGIC, &[2, 0], &(header.len() as u32).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn every_type_and_shape_comes_back() -> Result<()> {
        for dtype in TYPES.map(|(_, dtype)| dtype).into_iter().chain([DType::String]) {
            for shape in [&[][..], &[0, 2], &[3], &[2, 1, 2]] {
                let mut tensor = Tensor::zeros(dtype, shape)?;
                tensor.bytes_mut().unwrap_or_default().fill(1);
                let mut bytes = Vec::new();
                write(&mut bytes, &tensor)?;
                assert_eq!(read(&mut &bytes[..])?, tensor);
            }
        }
        Ok(())
    }

    #[test]
    fn other_orders_and_encodings_give_the_right_values() -> Result<()> {
        let columns = [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0];
        let cases = [
            (
                file("'>i2'", "True", "(2L, 3L)", &columns),
                Tensor::from_slice(&[2, 3], &[1_i16, 2, 3, 4, 5, 256])?,
            ),
            (
                file("'>U2'", "False", "()", &[0, 0, 0, 0xe9, 0, 0, 0, 0]),
                Tensor::scalar(ByteString::from("é")),
            ),
            (
                file("'|S3'", "False", "(1,)", b"ab\0"),
                Tensor::from_slice(&[1], &[ByteString::from("ab")])?,
            ),
            (
                file("'|S1'", "True", "(2, 2)", b"acbd"),
                Tensor::from_slice(&[2, 2], &["a", "b", "c", "d"].map(ByteString::from))?,
            ),
            (file("'|b1'", "False", "()", &[7]), Tensor::scalar(true)),
        ];
        for (bytes, expected) in cases {
            assert_eq!(read(&mut &bytes[..])?, expected);
        }
        Ok(())
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        let cases = [
            (file("'<f4'", "False", "(1000000000,)", &[0; 4]), "truncated: 4 of 4000000000 bytes"),
            (file("'<f4'", "False", "(99999999999, 99999999999)", &[]), "too many elements"),
            (file("'<f4'", "False", "(-1,)", &[]), "damaged"),
            (file("'<f4'", "False", "(99999999999, 99999999999, 0)", &[]), "too many elements"),
            (file(&"(".repeat(9999), "False", "()", &[]), "damaged"),
            (file("'<M8[ns]'", "False", "()", &[]), "`M8` is not supported"),
            (file("'|O'", "False", "()", &[]), "pickled"),
            (file("'<c8'", "False", "()", &[]), "`c8` is not supported"),
            (file("[('x', '<f4')]", "False", "()", &[]), "records"),
        ];
        for (bytes, message) in cases {
            let error = read(&mut &bytes[..]).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
