//! Where a window lies on images of a known shape.

use anyhow::{Result, bail};
use doppio_function_registry::{ArgSpec, FuncConfig};
use doppio_tensor::Shape;

/// Whether channels come before or after the spatial axes, in images and filters alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Nchw,
    Nhwc,
}

impl Order {
    /// The key `order`, with its documentation.
    pub const KEY: (&str, &str) = ("order", "`NCHW` (the default) or `NHWC`.");

    /// Reads the key `order`.
    pub fn new(config: &FuncConfig) -> Result<Self> {
        match config.find::<String>("order")? {
            None => Ok(Self::Nchw),
            Some(order) if order.eq_ignore_ascii_case("NCHW") => Ok(Self::Nchw),
            Some(order) if order.eq_ignore_ascii_case("NHWC") => Ok(Self::Nhwc),
            Some(other) => bail!("`order`: expected \"NCHW\" or \"NHWC\", found {other:?}"),
        }
    }

    /// Whether the key `order` says NHWC.
    pub fn is_channels_last(config: &FuncConfig) -> Result<bool> {
        Ok(Self::new(config)? == Self::Nhwc)
    }

    /// The first dimension, the channels and the one to three spatial dimensions.
    pub fn split<'a>(self, images: &ArgSpec<'a>) -> Result<(usize, usize, &'a [usize])> {
        match (self, images.shape()) {
            (Self::Nchw, [first, channels, spatial @ ..])
            | (Self::Nhwc, [first, spatial @ .., channels])
                if (1..=3).contains(&spatial.len()) =>
            {
                Ok((*first, *channels, spatial))
            }
            _ => Err(images.mismatch("3 to 5 dimensions")),
        }
    }

    /// The reverse of [`split`](Self::split).
    pub fn join(
        self,
        first: usize,
        channels: usize,
        spatial: impl IntoIterator<Item = usize>,
    ) -> Shape {
        let mut shape = Shape::from_slice(&[first]);
        shape.extend(spatial);
        shape.insert(if self == Self::Nchw { 1 } else { shape.len() }, channels);
        shape
    }
}

/// A window along one axis. Tap `t` of output `o` reads `o * stride + t * dilation + skip - pads[0]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after, such that exactly `output` windows fit.
    pub pads: [usize; 2],
    /// Leading inputs that no window reads. Only `SAME` padding with gaps between windows has any.
    pub skip: usize,
}

impl Axis {
    /// An axis that images of a lower rank lack.
    pub const UNIT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pads: [0; 2], skip: 0 };

    /// The inputs from a window's first tap to its last.
    pub fn span(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }
}

/// The sizes of a convolution or a pooling.
///
/// A transposed convolution has the geometry of the convolution from its output to its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub order: Order,
    pub batch: usize,
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
    /// How many of the last `axes` the images have.
    pub rank: usize,
    /// Depth, height and width.
    pub axes: [Axis; 3],
}

impl Geometry {
    pub fn input_shape(&self) -> Shape {
        self.shape(self.batch, self.in_channels, |axis| axis.input)
    }

    pub fn output_shape(&self) -> Shape {
        self.shape(self.batch, self.out_channels, |axis| axis.output)
    }

    pub fn filter_shape(&self) -> Shape {
        self.shape(self.out_channels, self.in_channels / self.groups, |axis| axis.kernel)
    }

    /// The products of all outputs with all their inputs.
    pub fn products(&self) -> u64 {
        let sizes = self.axes.iter().flat_map(|axis| [axis.output, axis.kernel]);
        sizes
            .chain([self.batch, self.out_channels, self.in_channels / self.groups])
            .fold(1, |product: u64, size| product.saturating_mul(size as u64))
    }

    fn shape(&self, first: usize, channels: usize, size: fn(&Axis) -> usize) -> Shape {
        self.order.join(first, channels, self.axes[3 - self.rank..].iter().map(size))
    }
}
