//! Encodings that are chosen while a net runs, from the range of a tensor.

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};

use super::tensor::Encoding;

const MIN_MAX: &str = "MIN_MAX_QUANTIZATION";

register_operator! {
    /// `→ scheme`: says how `Int8GenQuantParams` chooses.
    Int8QuantSchemeBlobFill = scheme, inputs: 0, pure: true, gradient: none, args: [
        ("quantization_kind", "Only `MIN_MAX_QUANTIZATION`, the default."),
        ("preserve_sparsity", "Makes a range that has both signs symmetric. Default: no."),
    ];
    /// `x, scheme? → encoding`: the scale and zero point that span the floats of `x`, for the last
    /// input of `Int8Quantize` or `Int8FC`.
    Int8GenQuantParams = |_| Ok(choose), inputs: 1..=2, pure: true, gradient: none;
}

#[derive(Clone, Copy)]
struct Scheme {
    is_symmetric: bool,
}

fn scheme(cx: &OpContext) -> Result<impl Operator + use<>> {
    let kind = cx.arg_or("quantization_kind", MIN_MAX.to_owned())?;
    ensure!(kind == MIN_MAX, "`quantization_kind`: only {MIN_MAX} is supported, found {kind:?}");
    let scheme = Scheme { is_symmetric: cx.arg_or("preserve_sparsity", false)? };
    Ok(move |io: &mut Io| {
        io.output_blob(0).set(scheme);
        Ok(())
    })
}

fn choose(io: &mut Io) -> Result<()> {
    let x = io.input(0)?;
    let is_symmetric = io.input_count() > 1 && io.input_value::<Scheme>(1)?.is_symmetric;
    let encoding = Encoding::spanning(x.data()?, is_symmetric).map_err(|error| x.error(error))?;
    io.output_blob(0).set(encoding);
    Ok(())
}
