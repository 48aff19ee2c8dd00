//! How a window slides over images.

use anyhow::{Context, Result, anyhow, bail, ensure};
use doppio_function_registry::{ArgSpec, FuncConfig};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::DType;

use super::sizes::{Sizes, find_pads};
use super::{Axis, Geometry, Order, PadRule};

/// A sliding window, before the shape of the images is known.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub order: Order,
    /// Whether the kernel is the whole image.
    pub global: bool,
    kernel: Option<Sizes>,
    stride: Sizes,
    dilation: Sizes,
    pads: [Sizes; 2],
    /// What a transposed convolution adds to the end of its output.
    adj: Sizes,
    padding: Padding,
}

/// The values of `legacy_pad` and `pad_rule`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Padding {
    Explicit,
    Valid,
    Same,
    /// The leading pad counts for both ends, and the output size rounds up.
    Caffe,
    /// The same, even if the last window then holds only padding.
    Blocks,
    Rule(PadRule),
}

impl Window {
    /// The keys that [`new`](Self::new) reads for every operator.
    pub const KEYS: [(&str, &str); 6] = [
        ("order", "`NCHW` (default) or `NHWC`, for images and filters alike."),
        ("kernel", "The window's size. Also `kernels` (a list), or `kernel_h` with `kernel_w`."),
        ("stride", "The step between windows, spelled like `kernel`. Default: 1."),
        (
            "pad",
            "Padding. Also `pads` (all leading, then all trailing), or all of `pad_t`, `pad_l`, \
             `pad_b` and `pad_r`. Default: 0.",
        ),
        (
            "legacy_pad",
            "0: as given (default). 1: no padding. 2: enough for an output of the input's size \
             over the stride. 3: the output size rounds up, as in Caffe's pooling.",
        ),
        PadRule::KEY,
    ];

    /// Reads Caffe2's arguments.
    pub fn new(config: &FuncConfig) -> Result<Self> {
        let padding = match config.get_or("legacy_pad", 0)? {
            0 => Padding::Explicit,
            1 => Padding::Valid,
            2 => Padding::Same,
            3 => Padding::Caffe,
            other => bail!("`legacy_pad`: expected 0 to 3, found {other}"),
        };
        let rule = config.find::<String>(PadRule::KEY.0)?;
        let padding =
            rule.map_or(Ok(padding), |name| PadRule::from_name(&name).map(Padding::Rule))?;
        let pads = find_pads(config)?;
        ensure!(
            pads.is_none() || !matches!(padding, Padding::Valid | Padding::Same),
            "`legacy_pad` 1 and 2 choose the padding, so `pad` must not be set"
        );
        let window = Self {
            order: Order::new(config)?,
            global: config.get_or("global_pooling", 0)? != 0,
            kernel: Sizes::find(config, "kernel")?,
            stride: Sizes::find(config, "stride")?.unwrap_or(Sizes::all(1)),
            dilation: Sizes::find(config, "dilation")?.unwrap_or(Sizes::all(1)),
            pads: pads.unwrap_or([Sizes::all(0); 2]),
            adj: Sizes::find(config, "adj")?.unwrap_or(Sizes::all(0)),
            padding,
        };
        if window.global {
            let is_padded = window.pads.iter().any(|pads| pads.values != [0; 3]);
            ensure!(
                !is_padded && window.stride.values == [1; 3] && !window.is_dilated(),
                "`global_pooling` takes no `pad`, `stride` or `dilation`"
            );
        } else {
            window.kernel.context("`kernel` is missing")?.within(1, "kernel")?;
        }
        ensure!(
            padding != Padding::Same || !window.is_dilated(),
            "`legacy_pad` 2 takes no `dilation`"
        );
        window.checked()
    }

    /// Reads Paddle's keys `strides`, `paddings` and `dilations`. The kernel comes later.
    pub(super) fn paddle(config: &FuncConfig) -> Result<Self> {
        let pair = |key| Sizes::each(&config.get::<[usize; 2]>(key)?, key);
        Self {
            order: Order::Nchw,
            global: false,
            kernel: None,
            stride: pair("strides")?,
            dilation: if config.contains("dilations") { pair("dilations")? } else { Sizes::all(1) },
            pads: [pair("paddings")?; 2],
            adj: Sizes::all(0),
            padding: Padding::Explicit,
        }
        .checked()
    }

    /// Reads Paddle's keys `strides`, `paddings` and `blocks`.
    pub(super) fn blocks(config: &FuncConfig) -> Result<Self> {
        let window =
            Self { padding: Padding::Blocks, dilation: Sizes::all(1), ..Self::paddle(config)? };
        window.or_kernel(&config.get::<[usize; 2]>("blocks")?).context("`blocks`")
    }

    fn checked(self) -> Result<Self> {
        self.stride.within(1, "stride")?;
        self.dilation.within(1, "dilation")?;
        self.pads[0].within(0, "pad")?;
        self.pads[1].within(0, "pad")?;
        Ok(self)
    }

    /// The window with this kernel, unless it has one.
    pub(super) fn or_kernel(self, kernel: &[usize]) -> Result<Self> {
        if self.kernel.is_some() {
            return Ok(self);
        }
        Ok(Self { kernel: Some(Sizes::each(kernel, "kernel")?.within(1, "kernel")?), ..self })
    }

    /// Whether taps lie apart.
    pub fn is_dilated(&self) -> bool {
        self.dilation.values != [1; 3]
    }

    /// Whether some pad is as wide as the kernel, so that a window could hold nothing else.
    pub fn pads_fill_kernel(&self) -> bool {
        let fills = |kernel: Sizes, pads: &Sizes| {
            pads.values.iter().zip(kernel.values).any(|(&pad, kernel)| pad >= kernel)
        };
        !self.global && self.kernel.is_some_and(|k| self.pads.iter().any(|pads| fills(k, pads)))
    }

    /// Slides over `images`, each channel by itself.
    pub fn slide(&self, images: &ArgSpec) -> Result<Geometry> {
        self.place(images, Self::output_of)
    }

    /// Finds the images over which the window slides to give `outputs`, each channel by itself.
    pub fn unslide(&self, outputs: &ArgSpec) -> Result<Geometry> {
        self.place(outputs, Self::input_of)
    }

    /// The result of [`slide`](Self::slide), where sizes may be symbols. A filter may tell the
    /// images' `rank` and the result's `channels`.
    pub fn fact(&self, images: &Fact, rank: Option<usize>, channels: Option<Dim>) -> Option<Fact> {
        let rank = rank.or(images.rank()).filter(|rank| (3..=5).contains(rank))?;
        let mut dims = images.at_rank(rank)?;
        let (channel_axis, spatial) =
            if self.order == Order::Nchw { (1, 2..rank) } else { (rank - 1, 1..rank - 1) };
        for (axis, size) in dims[spatial].iter_mut().enumerate() {
            *size = self.output_dim(size, axis)?;
        }
        if let Some(channels) = channels {
            dims[channel_axis] = channels;
        }
        Some(Fact::new(DType::F32, dims))
    }

    fn output_dim(&self, input: &Dim, axis: usize) -> Option<Dim> {
        if self.global {
            return Some(1usize.into());
        }
        let axis = self.unplaced(self.kernel?, axis, 0);
        let [span, stride, before, after] =
            [axis.span(), axis.stride, axis.pads[0], axis.pads[1]].map(|size| size as i64);
        let growth = match self.padding {
            Padding::Rule(rule) => return Some(rule.output_dim(input, axis)),
            Padding::Explicit | Padding::Valid => before + after - span,
            Padding::Same => -1,
            // Whether the last window is dropped depends on the size itself.
            Padding::Caffe if before > 0 => return Some(Dim::UNKNOWN),
            Padding::Caffe | Padding::Blocks => 2 * before + stride - 1 - span,
        };
        Some(&(input + growth).floor_div(stride) + 1)
    }

    fn place(
        &self,
        images: &ArgSpec,
        complete: fn(&Self, Axis, usize) -> Result<Axis>,
    ) -> Result<Geometry> {
        let (batch, channels, spatial) = self.order.split(images)?;
        let rank = spatial.len();
        let mut axes = [Axis::UNIT; 3];
        let kernel = if self.global { Some(Sizes::each(spatial, "kernel")?) } else { self.kernel };
        let kernel = kernel.context("`kernel` is missing")?;
        for sizes in [kernel, self.stride, self.dilation, self.pads[0], self.adj] {
            if let Some(expected) = sizes.rank.filter(|&expected| expected != rank) {
                let dimensions = expected + 2;
                return Err(images.mismatch(format_args!("{dimensions} dimensions for the window")));
            }
        }
        for (index, (axis, &size)) in axes[3 - rank..].iter_mut().zip(spatial).enumerate() {
            *axis = complete(self, self.unplaced(kernel, index, size), index).map_err(|cause| {
                images.error(anyhow!("{cause} on spatial axis {index} of {images}"))
            })?;
        }
        let in_channels = channels;
        let out_channels = channels;
        let groups = channels.max(1);
        Ok(Geometry { order: self.order, batch, in_channels, out_channels, groups, rank, axes })
    }

    /// An axis with `size` as both its input and its output, of which one is yet to be worked out.
    fn unplaced(&self, kernel: Sizes, index: usize, size: usize) -> Axis {
        Axis {
            input: size,
            output: size,
            kernel: kernel.values[index],
            stride: self.stride.values[index],
            dilation: self.dilation.values[index],
            pads: self.pads.map(|pads| pads.values[index]),
            skip: 0,
        }
    }

    fn output_of(&self, axis: Axis, _: usize) -> Result<Axis> {
        let Axis { input, kernel, stride, pads: [before, after], .. } = axis;
        ensure!(kernel > 0, "there is nothing to pool");
        let span = axis.span();
        let too_wide = || anyhow!("a window that spans {span} does not fit");
        let covered = |output: usize| (output - 1) * stride + span;
        match self.padding {
            Padding::Rule(rule) => rule.place(axis),
            Padding::Same if !self.global => {
                ensure!(input > 0, too_wide());
                let output = input.div_ceil(stride);
                let missing = covered(output).saturating_sub(input);
                let skip = input.saturating_sub(covered(output)) / 2;
                Ok(Axis { output, pads: [missing / 2, missing.div_ceil(2)], skip, ..axis })
            }
            Padding::Caffe | Padding::Blocks => {
                let slack = (input + 2 * before + stride - 1).checked_sub(span);
                let mut output = slack.ok_or_else(too_wide)? / stride + 1;
                // The last window must start before the trailing pad.
                let trims = self.padding == Padding::Caffe && before > 0 && input > 0;
                if trims && (output - 1) * stride >= input + before {
                    output -= 1;
                }
                let after = covered(output).saturating_sub(input + before);
                Ok(Axis { output, pads: [before, after], ..axis })
            }
            _ => {
                let slack = (input + before).checked_add(after).and_then(|n| n.checked_sub(span));
                Ok(Axis { output: slack.ok_or_else(too_wide)? / stride + 1, ..axis })
            }
        }
    }

    fn input_of(&self, axis: Axis, index: usize) -> Result<Axis> {
        let Axis { output, kernel, stride, dilation, pads: [before, after], .. } = axis;
        let adj = self.adj.values[index];
        ensure!(self.padding != Padding::Caffe, "`legacy_pad` 3 cannot be transposed");
        ensure!(!matches!(self.padding, Padding::Rule(_)), "`pad_rule` cannot be transposed");
        ensure!(!self.global, "`global_pooling` cannot be transposed");
        ensure!(adj < stride, "`adj` is {adj}, but must be less than the stride of {stride}");
        let steps = output.checked_sub(1).context("there is nothing to spread")?;
        let covered = steps
            .checked_mul(stride)
            .and_then(|start| start.checked_add((kernel - 1).checked_mul(dilation)? + 1 + adj))
            .context("the result is too large")?;
        let input = covered.checked_sub(before + after).context("the pads exceed the result")?;
        Ok(Axis { input, ..axis })
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use doppio_function_registry::BufferArg;

    fn width(keys: &[(&str, i64)], input: usize) -> Result<Axis> {
        let config = keys.iter().try_fold(FuncConfig::new(), |all, key| all.with(key.0, key.1))?;
        let shape = [1, 1, input, input];
        Ok(Window::new(&config)?.slide(&*BufferArg::shape_only(DType::F32, &shape)?)?.axes[2])
    }

    #[test]
    fn every_kind_of_padding_gives_caffe2s_sizes() {
        let cases: [(&[_], _, _); 8] = [
            (&[("kernel", 3), ("stride", 2), ("pad", 1)], 8, (4, [1, 1], 0)),
            (&[("kernel", 3), ("pad_t", 1)], 8, (6, [0, 0], 0)),
            (&[("kernel_h", 1), ("kernel_w", 3), ("dilation", 2)], 8, (4, [0, 0], 0)),
            (&[("kernel", 4), ("legacy_pad", 2)], 5, (5, [1, 2], 0)),
            (&[("kernel", 1), ("stride", 4), ("legacy_pad", 2)], 8, (2, [0, 0], 1)),
            (&[("kernel", 3), ("stride", 2), ("legacy_pad", 3)], 8, (4, [0, 1], 0)),
            (&[("kernel", 2), ("stride", 2), ("pad", 1), ("legacy_pad", 3)], 3, (2, [1, 0], 0)),
            (&[("global_pooling", 1), ("legacy_pad", 2)], 7, (1, [0, 0], 0)),
        ];
        for (keys, input, expected) in cases {
            let axis = width(keys, input).unwrap();
            assert_eq!((axis.output, axis.pads, axis.skip), expected, "{keys:?}");
        }
    }

    #[test]
    fn bad_keys_are_named() {
        let cases: [(&[_], _); 7] = [
            (&[], "`kernel` is missing"),
            (&[("kernel", 0)], "`kernel`: expected 1 to"),
            (&[("kernel", 1), ("stride", 0)], "`stride`: expected 1 to"),
            (&[("kernel", 1), ("pad", -1)], "`pad`: expected a non-negative integer"),
            (&[("kernel", 1), ("dilation", i64::MAX)], "`dilation`: expected 1 to"),
            (&[("kernel", 1), ("pad", 0), ("legacy_pad", 1)], "`pad` must not be set"),
            (&[("kernel", 3), ("dilation", 2)], "spans 5 does not fit on spatial axis 0"),
        ];
        for (keys, expected) in cases {
            let error = width(keys, 4).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
