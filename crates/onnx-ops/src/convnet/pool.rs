//! The maximum, mean or norm of each window, and the way back from a maximum.

use doppio_signatures::convolution::{Axis, PadRule};

use super::window::{MAX_TUNED_AXES, Taps, Window, image_shape, keys, split_image};
use crate::prelude::*;
use crate::support::buffers::{collect, resized, zeros};
use crate::support::moving::{BLANK, gather};
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::{any_sizes, shaped, sizes};

register_operator! {
    MaxPool = max_pool, widens_halves: true;
    AveragePool = average_pool, widens_halves: true;
    LpPool = |node| node.apply(AnyPool { window: Some(window(node)?), reduction: norm(node)? }),
        widens_halves: true;
    GlobalMaxPool = |node| global_pool(node, "MaxPool", Reduction::Max { is_column_major: false }),
        widens_halves: true;
    GlobalAveragePool = |node| global_pool(node, "AveragePool", Reduction::Mean { counts_pads: false }),
        widens_halves: true;
    GlobalLpPool = |node| node.apply(AnyPool { window: None, reduction: norm(node)? }),
        widens_halves: true;
    MaxUnpool = |node| node.apply(MaxUnpool(window(node)?)), inputs: 2..=3;
}

fn window(node: &Node) -> Result<Window> {
    let window = Window::new(node)?;
    ensure!(!window.kernel.is_empty(), "attribute `kernel_shape` is missing");
    window.unplaced(&window.kernel)?;
    Ok(window)
}

fn norm(node: &Node) -> Result<Reduction> {
    let power = node.attr_or("p", 2.0f32)?;
    ensure!(power > 0.0, "attribute `p`: expected a positive number, found {power}");
    Ok(Reduction::Norm(power.into()))
}

/// The keys of a tuned pool, if it takes this window.
fn tuned_keys(window: &Window) -> Option<FuncConfig> {
    let axes = window.unplaced(&window.kernel).ok()?;
    let is_plain =
        |axis: &Axis| axis.dilation == 1 && axis.pads.iter().all(|&pad| pad < axis.kernel);
    let suits = axes.len() <= MAX_TUNED_AXES && axes.iter().all(is_plain);
    keys(&axes).ok().filter(|_| suits)?.with("pad_rule", window.rule.name()).ok()
}

fn max_pool(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let dtype = node.dtype(x)?;
    let window = window(node)?;
    let count = node.output_count().clamp(1, 2);
    let fits_float = matches!(dtype, DType::F32 | DType::U8 | DType::I8);
    if let Some(config) = tuned_keys(&window).filter(|_| count == 1 && fits_float) {
        let x = node.cast(x, DType::F32)?;
        let y = node.call("MaxPool", config, &[x])?;
        return Ok(vec![node.cast(y, dtype)?]);
    }
    let reduction = Reduction::Max { is_column_major: node.attr_or("storage_order", false)? };
    Ok(node.run_many(AnyPool { window: Some(window), reduction }, &[x], count))
}

fn average_pool(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let window = window(node)?;
    let is_padded = window.rule != PadRule::Ceil || window.pads.iter().any(|&pad| pad > 0);
    let counts_pads = node.attr_or("count_include_pad", false)? && is_padded;
    // The function would also count what a last window has beyond the pads.
    let suits = node.dtype(x)? == DType::F32 && !(counts_pads && window.rule == PadRule::Ceil);
    match tuned_keys(&window).filter(|_| suits) {
        Some(config) => {
            node.call("AveragePool", config.with("count_include_pad", counts_pads)?, &[x])
        }
        None => {
            node.apply(AnyPool { window: Some(window), reduction: Reduction::Mean { counts_pads } })
        }
    }
}

fn global_pool(node: &mut Node, function: &str, reduction: Reduction) -> Result<Value> {
    let x = node.input(0)?;
    if node.dtype(x)? == DType::F32 && node.rank(x).is_none_or(|rank| rank <= MAX_TUNED_AXES + 2) {
        return node.call(function, FuncConfig::new().with("global_pooling", 1)?, &[x]);
    }
    node.apply(AnyPool { window: None, reduction })
}

#[derive(Clone, Copy, Debug)]
enum Reduction {
    /// The second output has the index of each maximum, with the spatial axes in this order.
    Max {
        is_column_major: bool,
    },
    Mean {
        counts_pads: bool,
    },
    Norm(f64),
}

/// `x → y[, indices]`, for any type and window. Without a window it pools whole images.
#[derive(Debug)]
struct AnyPool {
    window: Option<Window>,
    reduction: Reduction,
}

impl AnyPool {
    fn place(&self, spatial: &[usize]) -> Result<Vec<Axis>> {
        let Some(window) = &self.window else {
            return Ok(spatial
                .iter()
                .map(|&input| Axis { input, kernel: input, ..Axis::UNIT })
                .collect());
        };
        let mut axes = window.place(&window.kernel, spatial)?;
        if window.rule == PadRule::Ceil {
            // What the last window has beyond the given pads is no padding.
            let given = window.unplaced(&window.kernel)?;
            axes.iter_mut().zip(given).for_each(|(axis, given)| axis.pads = given.pads);
        }
        Ok(axes)
    }
}

/// The taps of an output pixel that lie in the image or its pads.
fn padded_count(axes: &[Axis], mut output: usize) -> f64 {
    let mut count = 1.0;
    for axis in axes.iter().rev() {
        let rest = axis.input + axis.pads[0] + axis.pads[1] - output % axis.output * axis.stride;
        count *= rest.div_ceil(axis.dilation).min(axis.kernel) as f64;
        output /= axis.output;
    }
    count
}

/// The index of a pixel when the first axis runs fastest.
fn column_major(spatial: &[usize], mut pixel: usize) -> usize {
    spatial.iter().rev().fold(0, |index, size| {
        let coordinate = pixel % size;
        pixel /= size;
        index * size + coordinate
    })
}

impl Routine for AnyPool {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let x = inputs[0];
        let dims = || match &self.window {
            Some(window) => window.dims(&window.kernel, x),
            None => {
                let mut dims = x.ranked()?.to_vec();
                dims.get_mut(2..)?.fill(1usize.into());
                Some(dims)
            }
        };
        vec![shaped(x.dtype, dims()), shaped(DType::I64, dims())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let (batch, channels, spatial) = split_image(x.shape())?;
        let axes = self.place(spatial)?;
        let shape = image_shape(batch, channels, axes.iter().map(|axis| axis.output));
        let y = resized(&mut outputs[0], x.dtype(), &shape)?;
        let values = floats(x)?;
        let mut results = zeros::<f64>(y.len())?;
        let mut indices = collect(std::iter::repeat_n(-1, y.len()))?;
        let pixels: usize = spatial.iter().product();
        let output_pixels = y.len().checked_div(batch * channels).unwrap_or(0);
        let mut taps = Taps::new(&axes);
        for output in 0..output_pixels {
            let taps = taps.of(output);
            for plane in 0..batch * channels {
                cancellation_point(taps.len() * ELEMENT_WORK);
                let at = plane * output_pixels + output;
                let window = taps.iter().map(|tap| values[plane * pixels + tap.pixel]);
                results[at] = match self.reduction {
                    Reduction::Mean { counts_pads: true } => {
                        window.sum::<f64>() / padded_count(&axes, output)
                    }
                    Reduction::Mean { .. } => window.sum::<f64>() / taps.len() as f64,
                    Reduction::Norm(power) => {
                        window.map(|x| x.abs().powf(power)).sum::<f64>().powf(power.recip())
                    }
                    Reduction::Max { is_column_major } => {
                        let best = window.zip(taps).reduce(|best, next| {
                            if next.0 > best.0 || best.0.is_nan() { next } else { best }
                        });
                        if let Some((_, tap)) = best {
                            let pixel = if is_column_major {
                                column_major(spatial, tap.pixel)
                            } else {
                                tap.pixel
                            };
                            indices[at] = (plane * pixels + pixel) as i64;
                        }
                        best.map_or(f64::NEG_INFINITY, |(value, _)| value)
                    }
                };
            }
        }
        store_floats(&results, y)?;
        outputs.get_mut(1).map_or(Ok(()), |output| output.tensor_mut().assign(&shape, &indices))
    }
}

/// `x, indices[, sizes] → y`: puts each element at its index, and zeros elsewhere.
#[derive(Debug)]
struct MaxUnpool(Window);

impl MaxUnpool {
    /// The smallest shape that pools to that of `x`.
    fn smallest_shape(&self, x: &Tensor) -> Result<Shape> {
        let (batch, channels, spatial) = split_image(x.shape())?;
        let axes = self.0.unplaced(&self.0.kernel)?;
        let size = |(axis, &pooled): (&Axis, &usize)| {
            let covered =
                pooled.checked_sub(1)?.checked_mul(axis.stride)?.checked_add(axis.span())?;
            covered.checked_sub(axis.pads[0] + axis.pads[1])
        };
        let sizes = axes.iter().zip(spatial).map(size).collect::<Option<Shape>>();
        let sizes = sizes.filter(|_| axes.len() == spatial.len());
        let sizes = sizes.with_context(|| format!("{x} is no result of this pool"))?;
        Ok(image_shape(batch, channels, sizes.into_iter()))
    }
}

impl Routine for MaxUnpool {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![any_sizes(inputs[0])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        inputs.tensor(1)?.expect_shape(x.shape()).context("input 1")?;
        let shape = match inputs.optional(2)? {
            Some(_) => sizes(inputs, 2)?,
            None => self.smallest_shape(x)?,
        };
        ensure!(shape.len() == x.rank(), "expected a size for each axis of {x}, found {shape:?}");
        let y = resized(&mut outputs[0], x.dtype(), &shape)?;
        let mut sources = collect(std::iter::repeat_n(BLANK, y.len()))?;
        for (source, index) in inputs.integers(1)?.enumerate() {
            let slot = usize::try_from(index).ok().and_then(|index| sources.get_mut(index));
            *slot.with_context(|| format!("index {index} is out of range for {shape:?}"))? = source;
        }
        gather(x, &sources, 1, y)
    }
}
