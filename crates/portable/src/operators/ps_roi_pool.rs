//! The position-sensitive pooling of R-FCN (Dai et al., 2016).
//!
//! A region is divided into a square grid of bins. Each bin of each output channel has an input
//! channel to itself, and is the mean of that channel's pixels in the bin.

use std::ops::Range;

use super::prelude::*;
use crate::keys::count;

const KEYS: [(&str, &str); 3] = [
    ("spatial_scale", "The factor from the regions' coordinates to those of `x`. Default: 1."),
    ("group_size", "The bins along each side of a region. Default: 1."),
    (
        "output_dim",
        "The channels of `y`. Those of `x` are `group_size²` times as many. Default: 1.",
    ),
];

/// A region counts as at least so many pixels high and wide.
const LEAST_SIDE: f32 = 0.1;

register_signature! {
    /// `x, rois → y, channels`: position-sensitive average pooling of NCHW images. A region is a row
    /// `image, x1, y1, x2, y2`, and `channels` says which channel of `x` each element came from.
    PSRoIPool = Grid::new, inputs: 2, outputs: 2, keys: KEYS;
    /// `x, rois, channels, dy → dx` of `PSRoIPool`.
    PSRoIPoolGradient = |keys| Grid::new(keys).map(Backward), inputs: 4, keys: KEYS,
        keeps_shape: true;
}

register_function!(Grid, Cpu, forward);
register_function!(Backward, Cpu, backward);

declare_operator! {
    PSRoIPool, gradient: &[Input(0), Input(1), Output(1), OutputGrad(0)] => [0];
    PSRoIPoolGradient;
}

struct Grid {
    scale: f32,
    side: usize,
    depth: usize,
}

/// Some pixels of one channel of one image.
struct Bin {
    /// The position of the channel's first pixel.
    origin: usize,
    width: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Bin {
    /// The positions of the pixels, row by row.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = self.rows.clone().map(|row| self.origin + row * self.width);
        starts.map(|start| start + self.columns.start..start + self.columns.end)
    }

    /// What each pixel counts for in the mean.
    fn share(&self) -> f32 {
        1.0 / (self.rows.len() * self.columns.len()).max(1) as f32
    }
}

impl Grid {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let scale: f32 = keys.get_or("spatial_scale", 1.0)?;
        ensure!(
            scale > 0.0 && scale.is_finite(),
            "`spatial_scale` must be positive, found {scale}"
        );
        Ok(Self {
            scale,
            side: count(keys, "group_size", 1)?,
            depth: count(keys, "output_dim", 1)?,
        })
    }

    /// Checks `x` and `rois`.
    fn pooled_shape(&self, inputs: &[BufferArg]) -> Result<[usize; 4]> {
        let Self { side, depth, .. } = *self;
        inputs[..2].iter().try_for_each(|input| input.expect_dtype(&[DType::F32]))?;
        let [_, channels, height, width] = inputs[0].dims()?;
        if side.checked_pow(2).and_then(|bins| bins.checked_mul(depth)) != Some(channels) {
            return Err(inputs[0].mismatch(format_args!("{depth} × {side} × {side} channels")));
        }
        if height == 0 || width == 0 {
            return Err(inputs[0].mismatch("images of at least one pixel"));
        }
        match *inputs[1].shape() {
            [regions, 5] => Ok([regions, depth, side, side]),
            _ => Err(inputs[1].mismatch("a matrix with 5 columns")),
        }
    }

    /// The pixels that a bin touches along an axis of `len`, in a region from `first` to `last`.
    fn span(&self, [first, last]: [f32; 2], bin: usize, len: usize) -> Range<usize> {
        let start = first.round() * self.scale;
        let end = (last.round() + 1.0) * self.scale;
        let step = (end - start).max(LEAST_SIDE) / self.side as f32;
        let edge = |bin: usize| bin as f32 * step + start;
        let low = len.min(edge(bin).floor() as usize);
        low..(edge(bin + 1).ceil() as usize).clamp(low, len)
    }

    /// Calls `visit` with the position of each pooled element, and its bin.
    fn each_bin(&self, inputs: &[BufferArg], mut visit: impl FnMut(usize, Bin)) -> Result<()> {
        let [images, channels, height, width] = inputs[0].dims()?;
        for (region, roi) in inputs[1].data::<f32>()?.as_chunks().0.iter().enumerate() {
            let [image, left, top, right, bottom] = *roi;
            if !(roi.iter().all(|x| x.is_finite()) && image >= 0.0 && (image as usize) < images) {
                return Err(inputs[1].error(anyhow!(
                    "region {region} is {roi:?}; it must be finite, and in one of {images} images"
                )));
            }
            for channel in 0..channels {
                let bin = Bin {
                    origin: (image as usize * channels + channel) * height * width,
                    width,
                    rows: self.span([top, bottom], channel / self.side % self.side, height),
                    columns: self.span([left, right], channel % self.side, width),
                };
                visit(region * channels + channel, bin);
            }
        }
        Ok(())
    }
}

impl Signature for Grid {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let shape = self.pooled_shape(inputs)?;
        outputs.set(0, DType::F32, &shape);
        outputs.set(1, DType::I32, &shape);
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let grid = [self.depth, self.side, self.side].map(Into::into);
        Some(Fact::new(DType::F32, inputs[1].leading(1)?.into_iter().chain(grid)))
    }
}

fn forward(grid: &Grid, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let x = inputs[0].data::<f32>()?;
    let y = outputs[0].data_mut::<f32>()?;
    grid.each_bin(inputs, |at, bin| {
        y[at] = bin.share() * bin.runs().flat_map(|run| &x[run]).fold(0.0, |sum, x| sum + x);
    })?;
    let channels = (0..inputs[0].shape()[1]).cycle();
    let sources = outputs[1].data_mut::<i32>()?.iter_mut();
    sources.zip(channels).for_each(|(source, channel)| *source = channel as i32);
    Ok(())
}

struct Backward(Grid);

impl Signature for Backward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[3].expect_shape(&self.0.pooled_shape(inputs)?)?;
        inputs[3].expect_dtype(&[DType::F32])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn backward(Backward(grid): &Backward, inputs: &[BufferArg], dx: &mut [BufferMut]) -> Result<()> {
    let dy = inputs[3].data::<f32>()?;
    let dx = dx[0].data_mut::<f32>()?;
    dx.fill(0.0);
    grid.each_bin(inputs, |at, bin| {
        let spread = bin.share() * dy[at];
        bin.runs().for_each(|run| dx[run].iter_mut().for_each(|dx| *dx += spread));
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    // The first region's bins overlap, and the right half of the second is outside its image.
    let rois = [[1.0f32, 0.0, 2.2, 5.0, 5.0], [0.0, 6.0, 0.0, 9.0, 3.0]];
    let rows = [[1..2, 2..3], [0..1, 1..2]];
    let columns = [[0..2, 1..3], [3..4, 4..4]];
    let inputs = [cases::uniform(&[2, 8, 3, 4]), cases::tensor(&[2, 5], rois.as_flattened())];
    let pool = cases::several("PSRoIPool", &inputs, move |inputs| {
        let shape = vec![2, 2, 2, 2];
        let channels = ArrayD::from_shape_fn(shape.clone(), |at| 4 * at[1] + 2 * at[2] + at[3]);
        let y = ArrayD::from_shape_fn(shape, |at| {
            let rows = rows[at[0]][at[2]].clone();
            let columns = columns[at[0]][at[3]].clone();
            let plane = [1 - at[0], channels[&at]].map(|index| index..index + 1);
            let bin = [plane, [rows, columns]].concat();
            let pixels = inputs[0].slice_each_axis(|of| bin[of.axis.index()].clone().into());
            pixels.mean().unwrap_or(0.0)
        });
        [y, channels.mapv(|channel| channel as f64)]
    });
    vec![pool.key("spatial_scale", 0.5).key("group_size", 2).key("output_dim", 2)]
});
