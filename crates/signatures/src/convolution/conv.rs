//! Convolution in one to three dimensions.

use anyhow::{Result, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::DType;

use super::{Geometry, Order, Window};
use crate::floats::expect_floats;

register_signature! {
    /// `x, filter[, bias] → y`: slides the filter over images of one to three dimensions.
    Conv = |config| Conv::new(config, false), inputs: 2..=3, keys: Window::KEYS, keys: ConvKeys::KEYS,
        images: 2;
    /// `Conv`, with negative results set to zero.
    ConvRelu = |config| Conv::new(config, true), inputs: 2..=3, keys: Window::KEYS, keys: ConvKeys::KEYS,
        images: 2;
    /// `x, filter[, bias] → y`: spreads each pixel over a window. The filter is that of the `Conv`
    /// from `y` to `x`, so its first dimension counts the channels of `x`.
    ConvTranspose = |config| ConvKeys::new(config).map(ConvTranspose), inputs: 2..=3,
        keys: Window::KEYS, keys: ConvKeys::KEYS, keys: [ConvTranspose::ADJ_KEY],
        images: 2;
}

/// What every convolution is told.
#[derive(Clone, Copy, Debug)]
pub struct ConvKeys {
    pub window: Window,
    pub groups: usize,
    /// Whether a filter may be `[G, M/G, C/G, H, W]`, as in Paddle.
    pub(super) splits_filter: bool,
}

impl ConvKeys {
    /// The keys that [`new`](Self::new) reads besides the window's.
    pub const KEYS: [(&str, &str); 2] = [
        ("dilation", "The step between taps, spelled like `kernel`. Default: 1."),
        ("group", "How many independent groups the channels form. Default: 1."),
    ];

    /// Reads Caffe2's arguments.
    pub fn new(config: &FuncConfig) -> Result<Self> {
        let groups = groups(config, "group")?;
        Ok(Self { window: Window::new(config)?, groups, splits_filter: false })
    }

    /// The geometry of convolving `x` with `filter`. It does not look at their types.
    pub fn geometry(&self, x: &ArgSpec, filter: &ArgSpec) -> Result<Geometry> {
        let (out_channels, _, window) = self.read_filter(filter)?;
        let slid = window.slide(x)?;
        self.divide(slid.in_channels, x)?;
        self.divide(out_channels, filter)?;
        self.matching(Geometry { out_channels, groups: self.groups, ..slid }, filter)
    }

    /// The geometry of the convolution with `filter` whose result has the shape of `y`.
    pub fn transposed_geometry(&self, y: &ArgSpec, filter: &ArgSpec) -> Result<Geometry> {
        let (_, group_channels, window) = self.read_filter(filter)?;
        let unslid = window.unslide(y)?;
        self.divide(unslid.out_channels, y)?;
        let in_channels = group_channels.saturating_mul(self.groups);
        self.matching(Geometry { in_channels, groups: self.groups, ..unslid }, filter)
    }

    /// The filter's output channels and input channels a group, and the window with its kernel.
    fn read_filter(&self, filter: &ArgSpec) -> Result<(usize, usize, Window)> {
        let (outputs, inputs, kernel) = match filter.shape() {
            [groups, outputs, inputs, kernel @ ..] if self.is_split(filter) => {
                (groups * outputs, *inputs, kernel)
            }
            _ => self.window.order.split(filter)?,
        };
        Ok((outputs, inputs, self.window.or_kernel(kernel).map_err(|cause| filter.error(cause))?))
    }

    fn is_split(&self, filter: &ArgSpec) -> bool {
        self.splits_filter && filter.rank() == 5
    }

    fn divide(&self, channels: usize, of: &ArgSpec) -> Result<()> {
        if channels.is_multiple_of(self.groups) {
            return Ok(());
        }
        Err(of.mismatch(format_args!("channels that divide into {} groups", self.groups)))
    }

    fn matching(&self, geometry: Geometry, filter: &ArgSpec) -> Result<Geometry> {
        let mut expected = geometry.filter_shape();
        if self.is_split(filter) {
            expected[0] /= self.groups;
            expected.insert(0, self.groups);
        }
        filter.expect_shape(&expected)?;
        Ok(geometry)
    }
}

pub(super) fn groups(config: &FuncConfig, key: &str) -> Result<usize> {
    let groups = config.get_or(key, 1)?;
    ensure!(groups > 0, "`{key}`: expected at least 1, found 0");
    Ok(groups)
}

/// The operations in `passes` of a convolution, none if it has no geometry.
pub(super) fn flops(geometry: Result<Geometry>, passes: u64) -> u64 {
    geometry.map_or(0, |geometry| geometry.products().saturating_mul(2 * passes))
}

pub struct Conv {
    pub keys: ConvKeys,
    pub relu: bool,
}

impl Conv {
    fn new(config: &FuncConfig, relu: bool) -> Result<Self> {
        Ok(Self { keys: ConvKeys::new(config)?, relu })
    }
}

impl Signature for Conv {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let geometry = self.keys.geometry(&inputs[0], &inputs[1])?;
        inputs.get(2).map_or(Ok(()), |bias| bias.expect_len(geometry.out_channels))?;
        outputs.set(0, DType::F32, &geometry.output_shape());
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        flops(self.keys.geometry(&inputs[0], &inputs[1]), 1)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        // Paddle's filters may have their groups as one more dimension.
        let filter = Some(inputs[1]).filter(|_| !self.keys.splits_filter)?;
        let channels = filter.leading(1).and_then(|mut dims| dims.pop()).unwrap_or(Dim::UNKNOWN);
        self.keys.window.fact(inputs[0], filter.rank(), Some(channels))
    }
}

pub struct ConvTranspose(pub ConvKeys);

impl ConvTranspose {
    pub const ADJ_KEY: (&str, &str) =
        ("adj", "Pixels added to the end of each axis, spelled like `kernel`. Less than `stride`.");
}

impl Signature for ConvTranspose {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let geometry = self.0.transposed_geometry(&inputs[0], &inputs[1])?;
        inputs.get(2).map_or(Ok(()), |bias| bias.expect_len(geometry.in_channels))?;
        outputs.set(0, DType::F32, &geometry.input_shape());
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        flops(self.0.transposed_geometry(&inputs[0], &inputs[1]), 1)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let filter = Some(inputs[1]).filter(|_| !self.0.splits_filter)?;
        let filter = filter.ranked().filter(|dims| dims.len() >= 3)?;
        let channel_axis = if self.0.window.order == Order::Nchw { 1 } else { filter.len() - 1 };
        let mut dims = vec![Dim::UNKNOWN; filter.len()];
        dims[0] = inputs[0].leading(1)?.pop()?;
        dims[channel_axis] = &filter[channel_axis] * &Dim::from(self.0.groups);
        Some(Fact::new(DType::F32, dims))
    }
}
