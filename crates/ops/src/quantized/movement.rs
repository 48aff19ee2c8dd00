//! The `Int8*` operators that move bytes, and so keep their input's encoding.

use anyhow::{Context, Result, bail, ensure};
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_signatures::movement::Joint;
use doppio_tensor::{DType, Device, Shape};
use smallvec::SmallVec;

use super::operand::{self, Requested};
use super::tensor::{Encoding, QuantizedTensor};
use crate::config_from_args;
use crate::function_op::argument;
use crate::shape::{Target, flattened, integers, write_sizes};

register_operator! {
    /// `Transpose` of a quantized tensor.
    Int8Transpose = namesake, pure: true,
        args: [("axes", "The input axis that each output axis is. Default: reversed.")];
    /// `ChannelShuffle` of a quantized tensor.
    Int8ChannelShuffle = namesake, pure: true,
        args: [("group", "The number of groups. Default: 1."), ("order", "`NCHW` (default) or `NHWC`.")];
    /// `x, indices → y`: `Gather` from a quantized tensor.
    Int8Gather = gather, inputs: 2, pure: true;
    /// `parts... → whole, sizes?`: `Concat` of quantized tensors that have one encoding.
    Int8Concat = concat, inputs: 1.., outputs: 1..=2, pure: true,
        args: [
            ("axis", "The axis. Default: that of the channels in `order`, or else 0."),
            ("order", "`NCHW` or `NHWC`."),
            ("add_axis", "The parts lack that axis. Default: 0."),
        ];
    /// `x, (starts, ends)? → y`: `Slice` of a quantized tensor.
    Int8Slice = Slice::new, inputs: 1..=3, pure: true,
        args: [
            ("starts", "Where the box starts on each leading axis, unless that is an input."),
            ("ends", "Where it stops, exclusive; -1 is the end."),
            ("dim", "In place of both lists: the only axis to cut."),
            ("start_idx", "Where the box starts on `dim`. Default: 0."),
            ("end_idx", "Where it stops on `dim`. Default: -1."),
        ];
    /// `x, shape? → y, old_shape`: `Reshape` of a quantized tensor.
    Int8Reshape = reshape, inputs: 1..=2, outputs: 2, pure: true,
        args: [("shape", "The new shape, unless it is an input.")];
    /// `Flatten` of a quantized tensor.
    Int8Flatten = flatten, pure: true, args: [("axis", "The first axis of the columns. Default: 1.")];
    /// `ResizeNearest` of quantized NHWC images.
    Int8ResizeNearest = resize, pure: true,
        args: [
            ("height_scale", "The factor on the height. Default: 1."),
            ("width_scale", "The factor on the width. Default: 1."),
            ("output_size", "In place of both factors: the height and the width."),
        ];
}

/// An input that the arguments, where given, describe too.
fn kept<'a>(io: &Io<'a>, index: usize, requested: Requested) -> Result<(BufferArg<'a>, Encoding)> {
    let (x, encoding) = operand::quantized(io, index)?;
    expect_encoding(&x, encoding, requested.or(encoding))?;
    Ok((x, encoding))
}

fn expect_encoding(x: &BufferArg, found: Encoding, expected: Encoding) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(x.error(anyhow::anyhow!(
        "expected the output's scale {} and zero point {}, found {} and {}",
        expected.scale,
        expected.zero_point,
        found.scale,
        found.zero_point
    )))
}

fn bind(cx: &OpContext) -> Result<BoundFunction> {
    let name = cx.def().r#type().trim_start_matches("Int8");
    BoundFunction::new(name, Device::Cpu, &config_from_args(cx.def())?)
}

fn namesake(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut function = bind(cx)?;
    let requested = Requested::new(cx)?;
    Ok(move |io: &mut Io| {
        let (x, encoding) = kept(io, 0, requested)?;
        operand::write(io, encoding, |y| function.calc_into(&[x], &mut [y]))
    })
}

fn gather(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut function = bind(cx)?;
    let requested = Requested::new(cx)?;
    Ok(move |io: &mut Io| {
        let (x, encoding) = kept(io, 0, requested)?;
        let indices = argument(io.input(1)?);
        operand::write(io, encoding, |y| function.calc_into(&[x, indices], &mut [y]))
    })
}

fn concat(cx: &OpContext) -> Result<impl Operator + use<>> {
    let channels = match cx.arg::<String>("order")?.as_deref() {
        Some("NHWC") => 3,
        Some("NCHW") => 1,
        _ => 0,
    };
    let config = FuncConfig::new().with("axis", cx.arg_or::<i64>("axis", channels)?)?;
    let config = config.with("add_axis", cx.arg_or("add_axis", 0i64)?)?;
    let joint = Joint::new(&config)?;
    let requested = Requested::new(cx)?;
    let mut function = BoundFunction::new("Concat", Device::Cpu, &config)?;
    Ok(move |io: &mut Io| {
        let encoding = kept(io, 0, requested)?.1;
        let mut parts = SmallVec::<[BufferArg; 8]>::new();
        for index in 0..io.input_count() {
            let (part, found) = operand::quantized(io, index)?;
            expect_encoding(&part, found, encoding)?;
            parts.push(part);
        }
        operand::write(io, encoding, |y| function.calc_into(&parts, &mut [y]))?;
        if io.output_count() == 1 {
            return Ok(());
        }
        let sizes = parts.iter().map(|part| joint.extent(part.shape()));
        write_sizes(io, 1, DType::I32, &sizes.collect::<Result<Shape>>()?)
    })
}

type Bounds = [SmallVec<[i64; 6]>; 2];

struct Slice {
    requested: Requested,
    /// None if they are inputs.
    fixed: Option<Bounds>,
    bound: Option<(Bounds, BoundFunction)>,
}

impl Slice {
    fn new(cx: &OpContext) -> Result<Self> {
        /// More axes than any tensor that fits in memory has a use for.
        const MAX_AXES: usize = 64;
        let list = |name| cx.required_arg::<Vec<i64>>(name).map(SmallVec::from_vec);
        let fixed = match cx.inputs().len() {
            3 => None,
            2 => bail!("give both starts and ends as inputs, or neither"),
            _ if cx.def().find_arg("starts").is_some() => Some([list("starts")?, list("ends")?]),
            _ => {
                let axis: usize =
                    cx.required_arg("dim").context("give `starts` and `ends`, or `dim`")?;
                ensure!(axis < MAX_AXES, "`dim` is {axis}, which is out of range");
                let bounds = [(0, cx.arg_or("start_idx", 0)?), (-1, cx.arg_or("end_idx", -1)?)];
                Some(
                    bounds.map(|(whole, last)| {
                        std::iter::repeat_n(whole, axis).chain([last]).collect()
                    }),
                )
            }
        };
        Ok(Self { requested: Requested::new(cx)?, fixed, bound: None })
    }
}

impl Operator for Slice {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let bounds = match &self.fixed {
            Some(bounds) => bounds.clone(),
            None => [integers(io.input(1)?)?, integers(io.input(2)?)?],
        };
        let function = match &mut self.bound {
            Some((known, function)) if *known == bounds => function,
            stale => {
                let config = FuncConfig::new()
                    .with("starts", &bounds[0][..])?
                    .with("ends", &bounds[1][..])?;
                &mut stale.insert((bounds, BoundFunction::new("Slice", Device::Cpu, &config)?)).1
            }
        };
        let (x, encoding) = kept(io, 0, self.requested)?;
        operand::write(io, encoding, |y| function.calc_into(&[x], &mut [y]))
    }
}

fn copy_as(io: &mut Io, shape: &[usize]) -> Result<()> {
    let x = io.input_value::<QuantizedTensor>(0)?;
    operand::write(io, x.encoding, |y| y.copy_from(&x.data).and_then(|()| y.reshape(shape)))
}

fn reshape(cx: &OpContext) -> Result<impl Operator + use<>> {
    let target = Target::new(cx)?;
    let requested = Requested::new(cx)?;
    Ok(move |io: &mut Io| {
        let (x, _) = kept(io, 0, requested)?;
        let (shape, dtype) = target.resolve(io, x.shape())?;
        write_sizes(io, 1, dtype, x.shape())?;
        copy_as(io, &shape)
    })
}

fn flatten(cx: &OpContext) -> Result<impl Operator + use<>> {
    let axis = cx.arg_or("axis", 1i64)?;
    let requested = Requested::new(cx)?;
    Ok(move |io: &mut Io| {
        let (x, _) = kept(io, 0, requested)?;
        copy_as(io, &flattened(x.shape(), axis).map_err(|error| x.error(error))?)
    })
}

fn resize(cx: &OpContext) -> Result<impl Operator + use<>> {
    let factors: [f32; 2] = [cx.arg_or("height_scale", 1.0)?, cx.arg_or("width_scale", 1.0)?];
    ensure!(
        factors.iter().all(|&factor| factor > 0.0),
        "`height_scale` and `width_scale` must be positive, found {factors:?}"
    );
    let size = match cx.arg_or::<Vec<usize>>("output_size", Vec::new())?[..] {
        [] => None,
        [height, width] => Some([height, width]),
        ref other => bail!("`output_size`: expected a height and a width, found {other:?}"),
    };
    let requested = Requested::new(cx)?;
    Ok(move |io: &mut Io| {
        let (x, encoding) = kept(io, 0, requested)?;
        let [batch, height @ (1..), width @ (1..), channels] = x.dims()? else {
            return Err(x.mismatch("images that have pixels"));
        };
        let input = [height, width];
        let factors =
            size.map_or(factors, |size| [0, 1].map(|axis| size[axis] as f32 / input[axis] as f32));
        let [rows, columns] =
            size.unwrap_or([0, 1].map(|axis| (input[axis] as f32 * factors[axis]) as usize));
        let source =
            |axis: usize, at: usize| ((at as f32 / factors[axis]) as usize).min(input[axis] - 1);
        let x = x.data::<u8>()?;
        operand::write(io, encoding, |y| {
            let y = y.resized::<u8>(&[batch, rows, columns, channels])?;
            for (row, y) in y.chunks_mut((columns * channels).max(1)).enumerate() {
                let line = (row / rows * height + source(0, row % rows)) * width;
                for (column, y) in y.chunks_mut(channels).enumerate() {
                    y.copy_from_slice(&x[(line + source(1, column)) * channels..][..channels]);
                }
            }
            Ok(())
        })
    })
}
