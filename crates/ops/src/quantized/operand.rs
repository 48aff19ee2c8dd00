//! Reading and writing the blobs of `Int8*` operators.

use anyhow::{Context, Result, ensure};
use doppio_blob::Blob;
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::{Io, OpContext};
use doppio_tensor::{DType, Device, Tensor};

use super::tensor::{Encoding, QuantizedTensor};

pub(super) const ENCODING_ARGS: [(&str, &str); 2] = [
    ("Y_scale", "The size of one step of the output."),
    ("Y_zero_point", "The output's integer that stands for zero."),
];

/// As much of the output's encoding as the arguments give.
#[derive(Clone, Copy)]
pub(super) struct Requested {
    scale: Option<f32>,
    zero_point: Option<i32>,
}

impl Requested {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        Self::named(cx, "Y")
    }

    /// That of the output which the arguments call `name`.
    pub(super) fn named(cx: &OpContext, name: &str) -> Result<Self> {
        ensure!(!cx.arg_or("dequantize_output", false)?, "`dequantize_output` is not supported");
        let scale = cx.arg(&format!("{name}_scale"))?;
        Ok(Self { scale, zero_point: cx.arg(&format!("{name}_zero_point"))? })
    }

    /// Like [`new`](Self::new), for an output of bytes.
    pub(super) fn for_bytes(cx: &OpContext) -> Result<Self> {
        let requested = Self::new(cx)?;
        requested.or(Encoding::default()).for_bytes().context("`Y_scale` and `Y_zero_point`")?;
        Ok(requested)
    }

    /// Like [`for_bytes`](Self::for_bytes), for an output whose range the input does not settle.
    pub(super) fn calibrated(cx: &OpContext) -> Result<Self> {
        ensure!(
            !is_dnnlowp(cx) || cx.def().find_arg("Y_scale").is_some(),
            "`Y_scale` is missing, and choosing one on each run, as DNNLOWP does, is not supported"
        );
        Self::for_bytes(cx)
    }

    pub(super) fn or(self, default: Encoding) -> Encoding {
        Encoding {
            scale: self.scale.unwrap_or(default.scale),
            zero_point: self.zero_point.unwrap_or(default.zero_point),
        }
    }
}

/// The encoding of an output whose floats are at hand. The engine `DNNLOWP` spans them anew in each
/// run, unless the arguments give a scale.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    Fixed(Encoding),
    Spanning { is_symmetric: bool },
}

impl Choice {
    pub(super) const ARG: (&str, &str) = (
        "preserve_activation_sparsity",
        "Where the engine `DNNLOWP` chooses the range, for want of `Y_scale`: makes it symmetric.",
    );

    pub(super) fn new(cx: &OpContext, name: &str) -> Result<Self> {
        let requested = Requested::named(cx, name)?;
        if is_dnnlowp(cx) && requested.scale.is_none() {
            return Ok(Self::Spanning { is_symmetric: cx.arg_or(Self::ARG.0, false)? });
        }
        let encoding = requested.or(Encoding::default()).for_bytes();
        encoding.map(Self::Fixed).with_context(|| format!("`{name}_scale` and `{name}_zero_point`"))
    }

    pub(super) fn encoding(self, floats: &[f32]) -> Result<Encoding> {
        match self {
            Self::Fixed(encoding) => Ok(encoding),
            Self::Spanning { is_symmetric } => Encoding::spanning(floats, is_symmetric),
        }
    }
}

/// Rounds floats to bytes.
pub(super) struct Quantizer(BoundFunction);

impl Quantizer {
    pub(super) fn new() -> Result<Self> {
        BoundFunction::new("Int8Quantize", Device::Cpu, &FuncConfig::new()).map(Self)
    }

    pub(super) fn write(&mut self, floats: BufferArg, choice: Choice, to: &mut Blob) -> Result<()> {
        let encoding = choice.encoding(floats.data()?).map_err(|error| floats.error(error))?;
        let table = [encoding.row(); 2];
        let arguments = [BufferArg::dense(&[2, 2], table.as_flattened())?, floats];
        write_to(to, encoding, |y| self.0.calc_into(&arguments, &mut [y]))
    }
}

/// Whether the model was made for Caffe2's server engine, whose rules differ a little.
pub(super) fn is_dnnlowp(cx: &OpContext) -> bool {
    cx.def().engine().starts_with("DNNLOWP")
}

/// An input that must be a quantized tensor.
pub(super) fn quantized<'a>(io: &Io<'a>, index: usize) -> Result<(BufferArg<'a>, Encoding)> {
    let input = io.input_value::<QuantizedTensor>(index)?;
    Ok((BufferArg::from(&input.data).named(io.input_name(index)), input.encoding))
}

/// An input that may also be a plain tensor, unless it is bytes, which mean nothing by themselves.
pub(super) fn any<'a>(io: &Io<'a>, index: usize) -> Result<(BufferArg<'a>, Encoding)> {
    match io.input_blob(index)?.downcast_ref::<Tensor>() {
        Some(plain) if plain.dtype() != DType::U8 => {
            Ok((BufferArg::from(plain).named(io.input_name(index)), Encoding::default()))
        }
        _ => quantized(io, index),
    }
}

/// Has `fill` write the integers of the first output.
pub(super) fn write(
    io: &mut Io,
    encoding: Encoding,
    fill: impl FnOnce(&mut Tensor) -> Result<()>,
) -> Result<()> {
    write_to(io.output_blob(0), encoding, fill)
}

fn write_to(
    blob: &mut Blob,
    encoding: Encoding,
    fill: impl FnOnce(&mut Tensor) -> Result<()>,
) -> Result<()> {
    let output = blob.get_or_default::<QuantizedTensor>();
    fill(&mut output.data)?;
    output.encoding = encoding;
    Ok(())
}
