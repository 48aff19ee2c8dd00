//! Pooling regions of interest into grids of one size.

use anyhow::{Result, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_tensor::{DType, Shape};

use super::convolution::Order;
use super::floats::expect_floats;

register_signature! {
    /// `x, rois → y`: cuts each region into bins, and averages bilinear samples of each bin.
    ///
    /// A region is `x1 y1 x2 y2`, after its image's index if there are several images.
    RoIAlign = |config| RoiAlign::new(config, false), inputs: 2, keys: Grid::KEYS, keys: RoiAlign::KEYS;
    /// `RoIAlign` of regions `x y width height degrees`, turned counter-clockwise about their centres.
    RoIAlignRotated = |config| RoiAlign::new(config, true), inputs: 2,
        keys: Grid::KEYS, keys: RoiAlign::KEYS;
    /// `x, rois, dy → dx` of `RoIAlign`.
    RoIAlignGradient = |config| RoiAlign::new(config, false).map(RoiAlignGradient), inputs: 3,
        keys: Grid::KEYS, keys: RoiAlign::KEYS;
    /// `x, rois, dy → dx` of `RoIAlignRotated`.
    RoIAlignRotatedGradient = |config| RoiAlign::new(config, true).map(RoiAlignGradient), inputs: 3,
        keys: Grid::KEYS, keys: RoiAlign::KEYS;
    /// `x, rois → y, argmax?`: the largest pixel of each bin, and its index in the image or -1.
    RoIPool = |config| Grid::new(config, false).map(RoiPool), inputs: 2, outputs: 1..=2,
        keys: Grid::KEYS;
    /// `x, rois, argmax, dy → dx` of `RoIPool`.
    RoIPoolGradient = |config| Grid::new(config, false).map(RoiPoolGradient), inputs: 4,
        keys: Grid::KEYS;
}

/// The bins that each region is cut into.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub order: Order,
    pub spatial_scale: f32,
    /// Rows and columns.
    pub bins: [usize; 2],
    pub rotated: bool,
}

/// The sizes of a batch of feature maps.
#[derive(Clone, Copy, Debug)]
pub struct Maps {
    pub batch: usize,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

impl Grid {
    pub const KEYS: [(&str, &str); 4] = [
        ("pooled_h", "The rows of bins. Default: 1."),
        ("pooled_w", "The columns of bins. Default: 1."),
        ("spatial_scale", "The factor from the regions' coordinates to those of `x`. Default: 1."),
        ("order", "`NCHW` (default) or `NHWC`."),
    ];

    fn new(config: &FuncConfig, rotated: bool) -> Result<Self> {
        let bins = [config.get_or("pooled_h", 1)?, config.get_or("pooled_w", 1)?];
        ensure!(!bins.contains(&0), "`pooled_h` and `pooled_w` must be positive, found {bins:?}");
        let spatial_scale = config.get_or("spatial_scale", 1.0)?;
        ensure!(spatial_scale > 0.0, "`spatial_scale` must be positive, found {spatial_scale}");
        Ok(Self { order: Order::new(config)?, spatial_scale, bins, rotated })
    }

    /// The numbers in a region, apart from its image's index.
    pub fn coordinates(&self) -> usize {
        4 + usize::from(self.rotated)
    }

    pub fn maps(&self, x: &ArgSpec) -> Result<Maps> {
        let ((Order::Nchw, [batch, channels, height, width])
        | (Order::Nhwc, [batch, height, width, channels])) = (self.order, x.dims()?);
        Ok(Maps { batch, channels, height, width })
    }

    /// An empty `rois` may have any shape.
    pub fn output_shape(&self, x: &ArgSpec, rois: &ArgSpec) -> Result<Shape> {
        rois.expect_dtype(&[DType::F32])?;
        let least = self.coordinates();
        let most = self.coordinates() + 1;
        let count = match *rois.shape() {
            _ if rois.is_empty() => 0,
            [count, columns] if columns == least || columns == most => count,
            _ => return Err(rois.mismatch(format_args!("shape [n, {least}] or [n, {most}]"))),
        };
        Ok(self.order.join(count, self.maps(x)?.channels, self.bins))
    }

    fn infer_gradient(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[0];
        let shape = self.output_shape(&inputs[0], &inputs[1])?;
        x.expect_dtype(&[DType::F32])?;
        inputs[inputs.len() - 1].expect_dtype(&[DType::F32])?;
        inputs[2..].iter().try_for_each(|input| input.expect_shape(&shape))?;
        outputs.set_like(0, x);
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RoiAlign {
    pub grid: Grid,
    /// Along each side of a bin. None means about one a pixel.
    pub samples: Option<usize>,
    pub aligned: bool,
}

pub struct RoiAlignGradient(pub RoiAlign);

pub struct RoiPool(pub Grid);

pub struct RoiPoolGradient(pub Grid);

impl RoiAlign {
    pub const KEYS: [(&str, &str); 2] = [
        ("sampling_ratio", "Samples along each side of a bin. Default: about one a pixel."),
        ("aligned", "Pixel centres lie at halves, and regions may be under a pixel. Default: 0."),
    ];

    pub fn new(config: &FuncConfig, rotated: bool) -> Result<Self> {
        let samples = usize::try_from(config.get_or("sampling_ratio", 0i64)?).ok();
        Ok(Self {
            grid: Grid::new(config, rotated)?,
            samples: samples.filter(|&samples| samples > 0),
            aligned: config.get_or("aligned", false)?,
        })
    }
}

impl Signature for RoiAlign {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        outputs.set(0, DType::F32, &self.grid.output_shape(&inputs[0], &inputs[1])?);
        Ok(())
    }
}

impl Signature for RoiAlignGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        self.0.grid.infer_gradient(inputs, outputs)
    }
}

impl Signature for RoiPool {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let shape = self.0.output_shape(&inputs[0], &inputs[1])?;
        outputs.set(0, DType::F32, &shape);
        outputs.set(1, DType::I32, &shape);
        Ok(())
    }
}

impl Signature for RoiPoolGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[2].expect_dtype(&[DType::I32])?;
        self.0.infer_gradient(inputs, outputs)
    }
}
