//! Joining each row of a sequence with its neighbours.

use anyhow::{Context, Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::{float_dims, set_unless_declined};

const WINDOW: [(&str, &str); 2] = [
    ("context_length", "How many rows are joined."),
    ("context_start", "The first of them, relative to the present row; it may be negative."),
];
const BEGIN_PAD: (&str, &str) = (
    "begin_pad",
    "How many padding rows stand before a sequence. Default: `-context_start`, or 0.",
);
const TOTAL_PAD: (&str, &str) =
    ("total_pad", "The number of padding rows. Default: as many as are used.");

register_signature! {
    /// `x, padding → y`: joins each row of the sequences `x` `[n, d]` with its neighbours, into
    /// `[n, d · context_length]`. Positions outside a sequence take rows of `padding`, or zero if
    /// that is absent or empty.
    ContextProjectionForward = ContextProjection::new, inputs: 1..=2, outputs: 1, keys: WINDOW,
        keys: [BEGIN_PAD];
    /// `dy → dx, dpadding`. Either may be empty, and the second may be left out.
    ContextProjectionBackward = |config| ContextProjectionBackward::new(config, Some(0), 1),
        inputs: 1, outputs: 1..=2,
        keys: WINDOW, keys: [BEGIN_PAD, TOTAL_PAD,
            ("is_padding", "Whether padding rows were used. Default: true.")];
    /// `dy → dx`.
    ContextProjectionBackwardData = |config| ContextProjectionBackward::new(config, Some(0), 1),
        inputs: 1, outputs: 1,
        keys: WINDOW;
    /// `dy → dpadding`.
    ContextProjectionBackwardWeight = |config| ContextProjectionBackward::new(config, None, 0),
        inputs: 1, outputs: 1,
        keys: WINDOW, keys: [BEGIN_PAD, TOTAL_PAD];
}

#[derive(Clone, Copy)]
pub struct ContextProjection {
    pub length: usize,
    pub start: i32,
    pub begin_pad: usize,
}

/// Where one part of an output row comes from.
pub enum ContextRow {
    Data(usize),
    Padding(usize),
}

pub struct ContextProjectionBackward {
    pub forward: ContextProjection,
    /// Which outputs hold the gradients of the data and of the padding.
    pub data_output: Option<usize>,
    pub padding_output: usize,
    pub uses_padding: bool,
    total_pad: usize,
}

impl ContextProjection {
    fn new(config: &FuncConfig) -> Result<Self> {
        let length = config.get::<i32>("context_length")?;
        let start = config.get::<i32>("context_start")?;
        let length = usize::try_from(length).ok().filter(|&length| length > 0);
        Ok(Self {
            length: length.context("`context_length` must be positive")?,
            start,
            begin_pad: config.get_or("begin_pad", start.min(0).unsigned_abs() as usize)?,
        })
    }

    /// The source of part `part` of row `row` of the sequence that spans `rows`.
    pub fn source(&self, rows: &std::ops::Range<usize>, row: usize, part: usize) -> ContextRow {
        let unshifted = row - rows.start + part;
        match unshifted.checked_add_signed(self.start as isize) {
            None => ContextRow::Padding(unshifted),
            Some(position) if position < rows.len() => ContextRow::Data(rows.start + position),
            Some(position) => {
                ContextRow::Padding(self.begin_pad.saturating_add(position - rows.len()))
            }
        }
    }

    fn padding_rows(&self) -> usize {
        match (self.length - 1).saturating_add_signed(self.start as isize) {
            0 => 0,
            after => self.begin_pad.saturating_add(after),
        }
        .max(self.start.min(0).unsigned_abs() as usize)
    }
}

impl Signature for ContextProjection {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [rows, width] = float_dims(&inputs[0])?;
        inputs[0].starts()?;
        if let Some(padding) = inputs.get(1).filter(|padding| !padding.is_empty()) {
            let [padding_rows, padding_width] = float_dims(padding)?;
            let needed = self.padding_rows();
            if padding_rows < needed || padding_width != width {
                return Err(padding.mismatch(format_args!("at least {needed} rows of {width}")));
            }
        }
        outputs.set(0, DType::F32, &[rows, width.saturating_mul(self.length)]);
        outputs.keep_sequences(0, 0);
        Ok(())
    }
}

impl ContextProjectionBackward {
    fn new(config: &FuncConfig, data_output: Option<usize>, padding_output: usize) -> Result<Self> {
        let forward = ContextProjection::new(config)?;
        let uses_padding = config.get_or("is_padding", true)?;
        let needed = forward.padding_rows();
        let total_pad = config.get_or("total_pad", needed)?;
        ensure!(
            !uses_padding || total_pad >= needed,
            "`total_pad` is {total_pad}, but the context uses {needed} padding rows"
        );
        Ok(Self { forward, data_output, padding_output, uses_padding, total_pad })
    }
}

impl Signature for ContextProjectionBackward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let [rows, joined] = float_dims(&inputs[0])?;
        let length = self.forward.length;
        inputs[0].starts()?;
        if joined % length != 0 {
            return Err(inputs[0].mismatch(format_args!("a width that is a multiple of {length}")));
        }
        if let Some(output) = self.data_output {
            set_unless_declined(outputs, output, &[rows, joined / length]);
            outputs.keep_sequences(output, 0);
        }
        set_unless_declined(outputs, self.padding_output, &[self.total_pad, joined / length]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        inputs[0].len() as u64
    }
}
