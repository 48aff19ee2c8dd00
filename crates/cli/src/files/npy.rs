//! NumPy's `.npy` format: a Python dictionary that gives the type and shape, then the elements.

use std::io::{ErrorKind, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use doppio::tensor::{ByteString, DType, MAX_TENSOR_BYTES, Tensor, element_count};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_RANK: usize = 64;
const TRUNCATED: &str = "the array is truncated";

/// NumPy's letter for each type. The size in bytes follows it.
const TYPES: [(char, DType); 12] = [
    ('f', DType::F16),
    ('f', DType::F32),
    ('f', DType::F64),
    ('i', DType::I8),
    ('i', DType::I16),
    ('i', DType::I32),
    ('i', DType::I64),
    ('u', DType::U8),
    ('u', DType::U16),
    ('u', DType::U32),
    ('u', DType::U64),
    ('b', DType::Bool),
];

struct Header {
    letter: char,
    item_size: usize,
    swapped: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(reader: &mut impl Read) -> Result<Self> {
        let start = take(reader, 8)?;
        ensure!(start.starts_with(MAGIC), "it is not an .npy array");
        let length = take(reader, if start[6] == 1 { 2 } else { 4 })?;
        let length = length.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        ensure!(length <= 1 << 16, "the array's header is too long");
        Self::parse(&String::from_utf8_lossy(&take(reader, length)?))
    }

    fn parse(dictionary: &str) -> Result<Self> {
        let text: String = dictionary.replace('"', "'").split_whitespace().collect();
        let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
        let damaged = || format!("the array's header is damaged: {:.100}", dictionary.trim());
        ensure!(!text.contains("'descr':["), "arrays of records are not supported");
        let description = between("'descr':'", '\'').with_context(damaged)?;
        let sizes = between("'shape':(", ')').with_context(damaged)?.split_terminator(',');
        // Python 2 wrote long integers as `3L`.
        let shape: Result<Vec<_>, _> =
            sizes.map(|size| size.trim_end_matches('L').parse()).collect();
        let shape = shape.ok().filter(|shape| shape.len() <= MAX_RANK).with_context(damaged)?;
        let fortran_order = text.contains("'fortran_order':True");
        ensure!(fortran_order || text.contains("'fortran_order':False"), damaged());

        let mut code = description.trim_start_matches(['<', '>', '|', '=']).chars();
        let letter = code.next().with_context(damaged)?;
        ensure!(
            letter != 'O',
            "it holds pickled Python objects; save an array of numbers or strings"
        );
        let size: u32 = code.as_str().parse().with_context(|| unsupported(description))?;
        let item_size = (size as usize).saturating_mul(if letter == 'U' { 4 } else { 1 });
        let swapped =
            description.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
        Ok(Self { letter, item_size, swapped, fortran_order, shape })
    }

    /// Where the element that is stored at `index` lies in row-major order.
    fn position_of(&self, mut index: usize) -> usize {
        if !self.fortran_order {
            return index;
        }
        let mut position = 0;
        for &size in &self.shape {
            position = position * size + index % size;
            index /= size;
        }
        position
    }

    fn dtype(&self) -> Result<DType> {
        if matches!(self.letter, 'S' | 'U') && self.item_size > 0 {
            return Ok(DType::String);
        }
        let mut types = TYPES.into_iter();
        let found =
            types.find(|&(letter, dtype)| (letter, dtype.size()) == (self.letter, self.item_size));
        Ok(found.with_context(|| unsupported(&format!("{}{}", self.letter, self.item_size)))?.1)
    }
}

fn unsupported(description: &str) -> String {
    format!("NumPy's type `{description}` is not supported")
}

/// Grows with what arrives, so that a header cannot claim memory that the file does not back.
fn take(reader: &mut impl Read, length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match reader.take(length as u64).read_to_end(&mut bytes) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => ensure!(
            bytes.len() == length,
            "{TRUNCATED}: {} of {length} bytes are there",
            bytes.len()
        ),
    }
    Ok(bytes)
}

/// Reads an array in either order and either endianness.
pub(super) fn read(reader: &mut impl Read) -> Result<Tensor> {
    let header = Header::read(reader)?;
    let (dtype, size) = (header.dtype()?, header.item_size);
    let length = element_count(&header.shape)?.saturating_mul(size);
    MAX_TENSOR_BYTES.check(length)?;
    let mut bytes = take(reader, length)?;

    if header.swapped && header.letter != 'S' {
        let word = if header.letter == 'U' { 4 } else { size };
        bytes.chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    let mut tensor = Tensor::zeros(dtype, &header.shape)?;
    let items = bytes.chunks_exact(size).enumerate();
    let items = items.map(|(index, item)| (header.position_of(index), item));
    match tensor.bytes_mut() {
        Some(memory) if !header.fortran_order => memory.copy_from_slice(&bytes),
        Some(memory) => {
            items.for_each(|(at, item)| memory[at * size..][..size].copy_from_slice(item))
        }
        None => {
            let strings = tensor.data_mut()?;
            for (at, item) in items {
                strings[at] = to_string(item, header.letter)?;
            }
        }
    }
    Ok(tensor)
}

/// Strings are padded with zeros, and those of type `U` are in UTF-32.
fn to_string(item: &[u8], letter: char) -> Result<ByteString> {
    let mut string = item.to_vec();
    if letter == 'U' {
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
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let description = match TYPES.into_iter().find(|&(_, dtype)| dtype == tensor.dtype()) {
        Some((letter, dtype)) => format!("{order}{letter}{}", dtype.size()),
        None if tensor.dtype() == DType::String => format!("|S{width}"),
        None => bail!("NumPy has no type for {}", tensor.dtype()),
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let header =
        format!("{{'descr': '{description}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The elements start at a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let padded = (before + header.len() + 1).next_multiple_of(64) - before;
    writer.write_all(&[MAGIC, &[1, 0], &(padded as u16).to_le_bytes()].concat())?;
    writeln!(writer, "{header:<0$}", padded - 1)?;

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
        for &dtype in DType::ALL {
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
