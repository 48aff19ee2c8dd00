//! The block formats of GGUF files.
//!
//! Each format is a formula for the element at an index of a block, on that block's bytes. Those that
//! look their elements up in large codebooks, from IQ1 to IQ3, are missing.

use doppio_tensor::{element_count, f16};

use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::minifloat::Minifloat;

register_operator! {
    DequantizePacked = dequantize_packed;
}

fn dequantize_packed(node: &mut Node) -> Result<Value> {
    node.attr::<String>("format")?;
    let format = choice(node, "format", FORMATS)?;
    let shape: Vec<usize> = node.attr("shape")?;
    element_count(&shape)?;
    ensure!(
        shape.last().is_some_and(|len| len.is_multiple_of(format.elements)),
        "attribute `shape`: expected rows of whole blocks of {}, found {shape:?}",
        format.elements
    );
    let y = node.apply(DequantizePacked { format, shape })?;
    node.cast(y, node.attr_or("output_dtype", DType::F32)?)
}

/// `bytes → y`, in `float32`.
#[derive(Debug)]
struct DequantizePacked {
    format: Format,
    shape: Vec<usize>,
}

impl Routine for DequantizePacked {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::F32, self.shape.iter().copied())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let Format { elements, bytes, element } = self.format;
        let x = inputs.tensor(0)?;
        x.expect_shape(&[(element_count(&self.shape)? / elements).saturating_mul(bytes)])?;
        let y = outputs[0].tensor_mut().resized::<f32>(&self.shape)?;
        for (y, block) in y.chunks_mut(elements).zip(x.data::<u8>()?.chunks(bytes)) {
            (0..).zip(y).for_each(|(index, y)| *y = element(block, index));
        }
        Ok(())
    }
}

/// The elements and the bytes of a block, and its formula.
#[derive(Clone, Copy, Debug)]
struct Format {
    elements: usize,
    bytes: usize,
    element: fn(&[u8], usize) -> f32,
}

const fn format(elements: usize, bytes: usize, element: fn(&[u8], usize) -> f32) -> Format {
    Format { elements, bytes, element }
}

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q1_0", format(128, 18, |b, i| half(b) * (2.0 * field(&b[2..], 1, 1, i) - 1.0))),
    ("gguf:q2_0", format(64, 18, |b, i| half(b) * (field(&b[2..], 2, 1, i) - 1.0))),
    ("gguf:q4_0", format(32, 18, |b, i| half(b) * (field(&b[2..], 4, 16, i) - 8.0))),
    ("gguf:q4_1", format(32, 20, |b, i| half(b) * field(&b[4..], 4, 16, i) + half(&b[2..]))),
    ("gguf:q5_0", format(32, 22, |b, i| half(b) * (five_bits(&b[2..], i) - 16.0))),
    ("gguf:q5_1", format(32, 24, |b, i| half(b) * five_bits(&b[4..], i) + half(&b[2..]))),
    ("gguf:q8_0", format(32, 34, |b, i| half(b) * signed(b[2 + i]))),
    ("gguf:q8_1", format(32, 36, |b, i| half(b) * signed(b[4 + i]))),
    ("gguf:q2_k", format(256, 84, q2_k)),
    ("gguf:q3_k", format(256, 110, q3_k)),
    ("gguf:q4_k", format(256, 144, |b, i| with_six_bit_scales(b, i, field(&b[16..], 4, 32, i)))),
    ("gguf:q5_k", format(256, 176, q5_k)),
    ("gguf:q6_k", format(256, 210, q6_k)),
    (
        "gguf:q8_k",
        format(256, 292, |b, i| f32::from_le_bytes([b[0], b[1], b[2], b[3]]) * signed(b[4 + i])),
    ),
    ("gguf:iq4_nl", format(32, 18, |b, i| half(b) * uneven_level(&b[2..], i))),
    ("gguf:iq4_xs", format(256, 136, iq4_xs)),
    ("gguf:tq1_0", format(256, 54, tq1_0)),
    ("gguf:tq2_0", format(256, 66, |b, i| half(&b[64..]) * (field(b, 2, 32, i) - 1.0))),
    (
        "gguf:mxfp4",
        format(32, 17, |b, i| libm::ldexpf(four_bit_float(&b[1..], 16, i), i32::from(b[0]) - 127)),
    ),
    ("gguf:nvfp4", format(64, 36, nvfp4)),
];

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).into()
}

fn signed(byte: u8) -> f32 {
    byte.cast_signed().into()
}

/// One of a list of unsigned fields. They fill the lowest `bits` of `span` bytes, then the next
/// bits of the same bytes and so on, before they move to the next `span` bytes.
fn field(bytes: &[u8], bits: usize, span: usize, index: usize) -> f32 {
    let per_byte = 8 / bits;
    let byte = bytes[index / (span * per_byte) * span + index % span];
    ((byte >> (index / span % per_byte * bits)) % (1 << bits)).into()
}

/// The top bits of 32 codes come first.
fn five_bits(bytes: &[u8], index: usize) -> f32 {
    16.0 * field(bytes, 1, 1, index) + field(&bytes[4..], 4, 16, index)
}

fn uneven_level(bytes: &[u8], index: usize) -> f32 {
    const LEVELS: [i8; 16] =
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[field(bytes, 4, 16, index) as usize].into()
}

fn decode(dtype: DType, code: u8) -> f32 {
    Minifloat::of(dtype).map_or(f32::NAN, |format| format.decode(code) as f32)
}

fn four_bit_float(bytes: &[u8], span: usize, index: usize) -> f32 {
    decode(DType::F4E2M1, field(bytes, 4, span, index) as u8)
}

fn q2_k(block: &[u8], index: usize) -> f32 {
    let [scale, offset] = [0, 1].map(|nibble| field(block, 4, 1, index / 16 * 2 + nibble));
    half(&block[80..]) * scale * field(&block[16..], 2, 32, index) - half(&block[82..]) * offset
}

fn q3_k(block: &[u8], index: usize) -> f32 {
    let scale =
        field(&block[96..], 4, 8, index / 16) + 16.0 * field(&block[104..], 2, 4, index / 16);
    let code = field(&block[32..], 2, 32, index) + 4.0 * field(block, 1, 32, index);
    half(&block[108..]) * (scale - 32.0) * (code - 4.0)
}

/// Each 32 elements have a scale and an offset of six bits. Those of the second half of the block
/// keep their top bits above those of the first.
fn with_six_bit_scales(block: &[u8], index: usize, code: f32) -> f32 {
    let part = index / 32;
    let [scale, offset] = [0, 1].map(|list| {
        let byte = block[4 + 4 * list + part % 4];
        match part {
            0..4 => f32::from(byte % 64),
            _ => f32::from(byte / 64 * 16) + field(&block[12..], 4, 4, 4 * list + part % 4),
        }
    });
    half(block) * scale * code - half(&block[2..]) * offset
}

fn q5_k(block: &[u8], index: usize) -> f32 {
    let code = field(&block[48..], 4, 32, index) + 16.0 * field(&block[16..], 1, 32, index);
    with_six_bit_scales(block, index, code)
}

fn q6_k(block: &[u8], index: usize) -> f32 {
    let code = field(block, 4, 64, index) + 16.0 * field(&block[128..], 2, 32, index);
    half(&block[208..]) * signed(block[192 + index / 16]) * (code - 32.0)
}

fn iq4_xs(block: &[u8], index: usize) -> f32 {
    let scale = field(&block[4..], 4, 1, index / 32) + 16.0 * field(&block[2..], 2, 1, index / 32);
    half(block) * (scale - 32.0) * uneven_level(&block[8..], index)
}

/// A byte is a fraction of one, whose leading ternary digits are codes.
fn tq1_0(block: &[u8], index: usize) -> f32 {
    let [start, span, index] = match index {
        0..160 => [0, 32, index],
        160..240 => [32, 16, index - 160],
        _ => [48, 4, index - 240],
    };
    let fraction = block[start + index % span].wrapping_mul(3u8.pow((index / span) as u32));
    half(&block[52..]) * (f32::from(u16::from(fraction) * 3 / 256) - 1.0)
}

/// Each 16 elements have a scale that is a float of eight bits without its sign. Of the two codes for
/// NaN, one means zero and the other continues the numbers.
fn nvfp4(block: &[u8], index: usize) -> f32 {
    let scale = match block[index / 16] {
        0x7F => 0.0,
        0xFF => 480.0,
        code => decode(DType::F8E4M3Fn, code % 0x80),
    };
    scale * four_bit_float(&block[4..], 8, index)
}
