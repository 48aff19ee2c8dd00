//! Arithmetic on bytes, of which `q` stands for `scale * (q - zero_point)`.
//!
//! The first input of each function is `encodings`, a `float32` matrix on the host. It has a row
//! `scale, zero_point` for each later input and then one for the output. Only the rows of `uint8`
//! arguments count. For `Int8Conv` and `Int8FC` a row for each output channel may follow, and these
//! replace that of the weights.

use anyhow::{Result, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape};

use super::convolution::{ConvKeys, ConvTranspose, Geometry, Order, Window};
use super::detection::{Grid, RoiAlign};
use super::floats::as_matrix;
use super::pooling::{Pool, Reduction};

macro_rules! quantized {
    ($($(#[doc = $doc:literal])+ $name:ident $(| $rectified:ident)? = $parse:expr, $keys:tt;)+) => {$(
        quantized!(@one [$($doc)+] $name, false, $parse, $keys);
        $(quantized!(@one ["The function of this name without `Relu`, with negative results set to zero."]
            $rectified, true, $parse, $keys);)?
    )+};
    (@one [$($doc:literal)+] $name:ident, $relu:expr, $parse:expr, {$($keys:tt)*}) => {
        register_signature! {
            $(#[doc = $doc])+
            $name = |config| Quantized::new(config, $parse, $relu), $($keys)*;
        }
    };
}

quantized! {
    /// `encodings, x → y`: the bytes nearest to floats.
    Int8Quantize = |_| Ok(Operation::Quantize), { inputs: 2 };
    /// `encodings, x → y`: the floats that bytes stand for.
    Int8Dequantize = |_| Ok(Operation::Dequantize), { inputs: 2 };
    /// `encodings, x, filter, bias? → y`: `Conv` of NHWC images. An `int32` bias counts steps of the
    /// product of the two scales; a `float32` one is rounded to those.
    Int8Conv | Int8ConvRelu = |config| Operation::conv(config, false),
        { inputs: 3..=4, keys: Window::KEYS, keys: ConvKeys::KEYS };
    /// `encodings, x, filter, bias? → y`: `ConvTranspose` of NHWC images.
    Int8ConvTranspose = |config| Operation::conv(config, true),
        { inputs: 3..=4, keys: Window::KEYS, keys: ConvKeys::KEYS, keys: [ConvTranspose::ADJ_KEY] };
    /// `encodings, x, w, bias? → y`: `FC`, with a bias like that of `Int8Conv`.
    Int8FC | Int8FCRelu = Operation::fully_connected, { inputs: 3..=4, keys: Operation::FC_KEYS };
    /// `encodings, terms... → y`: adds arrays of one shape.
    Int8Sum | Int8SumRelu = |_| Ok(Operation::Sum), { inputs: 2.. };
    /// `encodings, x → y`: `Relu`.
    Int8Relu = |_| Ok(Operation::LeakyRelu(0.0)), { inputs: 2 };
    /// `encodings, x → y`: `LeakyRelu`.
    Int8LeakyRelu = |config| Ok(Operation::LeakyRelu(config.get_or("alpha", 0.01)?)),
        { inputs: 2, keys: [Operation::ALPHA_KEY] };
    /// `encodings, x → y`: `Sigmoid`.
    Int8Sigmoid = |_| Ok(Operation::Sigmoid), { inputs: 2 };
    /// `encodings, x → y`: `Tanh`.
    Int8Tanh = |_| Ok(Operation::Tanh), { inputs: 2 };
    /// `encodings, x → y`: `Softmax`.
    Int8Softmax = |config| Ok(Operation::Softmax { axis: config.get_or("axis", 1)? }),
        { inputs: 2, keys: [Operation::FC_KEYS[0]] };
    /// `encodings, x → y`: `MaxPool` of NHWC images.
    Int8MaxPool | Int8MaxPoolRelu = |config| Operation::pool(config, Reduction::Max),
        { inputs: 2, keys: Window::KEYS, keys: [Pool::GLOBAL_KEY] };
    /// `encodings, x → y`: `AveragePool` of NHWC images.
    Int8AveragePool | Int8AveragePoolRelu = Operation::average_pool,
        { inputs: 2, keys: Window::KEYS, keys: [Pool::GLOBAL_KEY, Operation::COUNT_KEY] };
    /// `encodings, x, rois → y`: `RoIAlign` of NHWC images, with bilinear weights in 255ths.
    Int8RoIAlign = Operation::roi_align, { inputs: 3, keys: &Grid::KEYS[..3], keys: RoiAlign::KEYS };
}

pub struct Quantized {
    pub operation: Operation,
    pub relu: bool,
}

pub enum Operation {
    Quantize,
    Dequantize,
    Conv { keys: ConvKeys, transposed: bool },
    FullyConnected { axes: [i64; 2] },
    Sum,
    LeakyRelu(f32),
    Sigmoid,
    Tanh,
    Softmax { axis: i64 },
    Pool(Pool),
    RoiAlign(RoiAlign),
}

impl Quantized {
    fn new(
        config: &FuncConfig,
        parse: fn(&FuncConfig) -> Result<Operation>,
        relu: bool,
    ) -> Result<Self> {
        Ok(Self { operation: parse(config)?, relu })
    }
}

impl Operation {
    pub const ALPHA_KEY: (&str, &str) = ("alpha", "The slope below zero. Default: 0.01.");
    pub const COUNT_KEY: (&str, &str) =
        (Pool::COUNT_KEY.0, "Whether padding counts towards the mean. Default: 1.");
    pub const FC_KEYS: [(&str, &str); 2] = [
        ("axis", "The first axis of the columns of `x`. Default: 1."),
        ("axis_w", "The first axis of the columns of `w`. Default: 1."),
    ];

    fn conv(config: &FuncConfig, transposed: bool) -> Result<Self> {
        let keys = ConvKeys::new(config)?;
        expect_nhwc(keys.window.order)?;
        Ok(Self::Conv { keys, transposed })
    }

    fn fully_connected(config: &FuncConfig) -> Result<Self> {
        Ok(Self::FullyConnected { axes: [config.get_or("axis", 1)?, config.get_or("axis_w", 1)?] })
    }

    fn pool(config: &FuncConfig, reduction: Reduction) -> Result<Self> {
        let window = Pool::max(config)?.window;
        expect_nhwc(window.order)?;
        Ok(Self::Pool(Pool { window, reduction }))
    }

    fn average_pool(config: &FuncConfig) -> Result<Self> {
        let count_padding = config.get_or(Self::COUNT_KEY.0, true)?;
        Self::pool(config, Reduction::Average { count_padding })
    }

    fn roi_align(config: &FuncConfig) -> Result<Self> {
        let align = RoiAlign::new(config, false)?;
        if config.contains("order") {
            expect_nhwc(align.grid.order)?;
        }
        Ok(Self::RoiAlign(RoiAlign { grid: Grid { order: Order::Nhwc, ..align.grid }, ..align }))
    }
}

fn expect_nhwc(order: Order) -> Result<()> {
    ensure!(order == Order::Nhwc, "`order`: quantized images must be \"NHWC\"");
    Ok(())
}

/// The geometry of a convolution, or of the one that a transposed convolution reverses.
pub fn conv_geometry(keys: &ConvKeys, transposed: bool, inputs: &[BufferArg]) -> Result<Geometry> {
    let x = &inputs[0];
    let filter = &inputs[1];
    let geometry =
        if transposed { keys.transposed_geometry(x, filter) } else { keys.geometry(x, filter) };
    planar(geometry?, x)
}

fn planar(geometry: Geometry, x: &ArgSpec) -> Result<Geometry> {
    if geometry.rank > 2 {
        return Err(x.mismatch("3 or 4 dimensions"));
    }
    ensure!(
        geometry.axes.iter().all(|axis| axis.skip == 0),
        "`legacy_pad` 2 would crop the images, as `stride` exceeds `kernel`"
    );
    Ok(geometry)
}

/// The rows of `x`, the rows of `w` and the columns of both.
pub fn product_sizes(axes: [i64; 2], inputs: &[BufferArg]) -> Result<[usize; 3]> {
    let [rows, depth] = as_matrix(&inputs[0], axes[0])?;
    match as_matrix(&inputs[1], axes[1])? {
        [outputs, columns] if columns == depth => Ok([rows, outputs, depth]),
        _ => Err(inputs[1].mismatch(format_args!("{depth} columns"))),
    }
}

/// Checks the filter and bias that give `shape`, whose last axis is the channels.
fn weighted(inputs: &[BufferArg], shape: Shape) -> Result<Shape> {
    inputs[1].expect_dtype(&[DType::U8])?;
    if inputs[1].is_empty() {
        return Err(inputs[1].mismatch("at least one weight"));
    }
    if let Some(bias) = inputs.get(2) {
        bias.expect_dtype(&[DType::I32, DType::F32])?;
        bias.expect_len(shape[shape.len() - 1])?;
    }
    Ok(shape)
}

impl Signature for Quantized {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let encodings = &inputs[0];
        encodings.expect_dtype(&[DType::F32])?;
        let x = &inputs[1];
        let inputs = &inputs[1..];
        let [from, to] = match self.operation {
            Operation::Quantize => [DType::F32, DType::U8],
            Operation::Dequantize => [DType::U8, DType::F32],
            _ => [DType::U8; 2],
        };
        x.expect_dtype(&[from])?;
        let shape = match &self.operation {
            Operation::Conv { keys, transposed: false } => {
                weighted(inputs, conv_geometry(keys, false, inputs)?.output_shape())?
            }
            Operation::Conv { keys, transposed: true } => {
                weighted(inputs, conv_geometry(keys, true, inputs)?.input_shape())?
            }
            Operation::FullyConnected { axes } => {
                let mut shape = Shape::from_slice(&x.shape()[..x.axis(axes[0])?]);
                shape.push(product_sizes(*axes, inputs)?[1]);
                weighted(inputs, shape)?
            }
            Operation::Softmax { axis } => x.axis(*axis).map(|_| x.shape().into())?,
            Operation::Pool(pool) => planar(pool.window.slide(x)?, x)?.output_shape(),
            Operation::RoiAlign(align) => align.grid.output_shape(x, &inputs[1])?,
            _ => {
                inputs.iter().try_for_each(|term| term.expect_like(x))?;
                x.shape().into()
            }
        };
        let rows = inputs.len() + 1;
        let has_channels = matches!(
            self.operation,
            Operation::Conv { transposed: false, .. } | Operation::FullyConnected { .. }
        );
        if !has_channels || encodings.shape() != [rows + shape[shape.len() - 1], 2] {
            encodings.expect_shape(&[rows, 2])?;
        }
        outputs.set(0, to, &shape);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        let products = match &self.operation {
            Operation::Conv { keys, transposed } => {
                conv_geometry(keys, *transposed, &inputs[1..]).map(|geometry| geometry.products())
            }
            Operation::FullyConnected { axes } => product_sizes(*axes, &inputs[1..])
                .map(|sizes| sizes.iter().map(|&size| size as u64).product()),
            _ => return outputs.shape(0).iter().product::<usize>() as u64,
        };
        products.map_or(0, |products| products.saturating_mul(2))
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let Operation::Pool(pool) = &self.operation else { return None };
        Some(pool.window.fact(inputs[1], None, None).unwrap_or_default().retyped(DType::U8))
    }

    fn reads_on_host(&self, input: usize) -> bool {
        input == 0
    }
}
