//! Padding and resizing images. Each output row and column draws on at most two of the input's.

use anyhow::{Result, bail, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::DType;

use crate::convolution::Order;

const SIDES: [&str; 4] = ["pad_t", "pad_l", "pad_b", "pad_r"];
const PAD_KEYS: [(&str, &str); 6] = [
    ("pads", "The top, left, bottom and right margins; a negative one crops. Default: 0."),
    ("pad_t", "With all of `pad_l`, `pad_b` and `pad_r`: the same margins, one by one."),
    ("pad", "The margin on every side."),
    ("mode", "`constant` (the default), `reflect` or `edge`."),
    ("value", "The constant. Default: 0."),
    Order::KEY,
];
const SCALE_KEYS: [(&str, &str); 2] = [
    ("height_scale", "The factor on the height. Default: 1."),
    ("width_scale", "The factor on the width. Default: 1."),
];

register_signature! {
    /// `x → y`: adds margins to images.
    PadImage = Resample::pad, keys: PAD_KEYS,
        images: 1;
    /// `dy → dx` of `PadImage`.
    PadImageGradient = |config| Resample::pad(config).map(ResampleGradient), keys: PAD_KEYS;
    /// `x → y`: resizes images by repeating or dropping pixels.
    ResizeNearest = Resample::nearest, keys: SCALE_KEYS, keys: [Order::KEY],
        images: 1;
    /// `dy, x → dx` of `ResizeNearest`.
    ResizeNearestGradient = |config| Resample::nearest(config).map(ResampleGradient), inputs: 2,
        keys: SCALE_KEYS, keys: [Order::KEY];
    /// `x → y`: resizes NCHW images by interpolating, with the corner pixels aligned.
    UpsampleBilinear = Resample::bilinear, keys: SCALE_KEYS;
    /// `dy, x → dx` of `UpsampleBilinear`.
    UpsampleBilinearGradient = |config| Resample::bilinear(config).map(ResampleGradient), inputs: 2,
        keys: SCALE_KEYS;
}

pub struct Resample {
    pub rows: Sampling,
    pub columns: Sampling,
    /// The value of pixels that have no [`Tap`].
    pub blank: f32,
    channels_last: bool,
}

pub struct ResampleGradient(pub Resample);

/// How one axis is resampled.
#[derive(Clone, Copy, Debug)]
pub enum Sampling {
    Pad { before: i64, after: i64, mode: Padding },
    Nearest { scale: f32 },
    Linear { scale: f32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Constant,
    Reflect,
    Edge,
}

/// The input position `weight` of the way from `low` to `high`.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    pub low: usize,
    pub high: usize,
    pub weight: f32,
}

/// One plane of a batch. An NCHW image is several planes of depth 1.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    pub height: usize,
    pub width: usize,
    pub depth: usize,
}

impl Sampling {
    /// The output's length for an input of `len`, if it can have one.
    fn output_len(self, len: usize) -> Option<usize> {
        match self {
            Self::Pad { before, after, mode } => {
                let padded = len.checked_add_signed((before + after).try_into().ok()?)?;
                (len > 0 || padded == 0 || mode == Padding::Constant).then_some(padded)
            }
            Self::Nearest { scale } | Self::Linear { scale } => Some((len as f32 * scale) as usize),
        }
    }

    /// The input's length for an output of `len`, where that determines it.
    fn input_len(self, len: usize) -> Option<usize> {
        let Self::Pad { before, after, .. } = self else { return None };
        len.checked_add_signed((-before - after).try_into().ok()?)
    }

    /// Where position `at` of `to` draws from among `from` positions.
    #[inline]
    pub fn tap(self, at: usize, from: usize, to: usize) -> Option<Tap> {
        let last = from.checked_sub(1)?;
        let low = match self {
            Self::Pad { before, mode, .. } => {
                let source = at as i64 - before;
                let last = last as i64;
                (match mode {
                    Padding::Constant => (0..=last).contains(&source).then_some(source)?,
                    Padding::Edge => source.clamp(0, last),
                    Padding::Reflect => last - (source.rem_euclid((2 * last).max(1)) - last).abs(),
                }) as usize
            }
            Self::Nearest { scale } => last.min((at as f32 / scale) as usize),
            Self::Linear { .. } => {
                let source = last as f32 / (to - 1).max(1) as f32 * at as f32;
                let low = last.min(source as usize);
                return Some(Tap { low, high: last.min(low + 1), weight: source - low as f32 });
            }
        };
        Some(Tap { low, high: low, weight: 0.0 })
    }
}

impl Resample {
    fn pad(config: &FuncConfig) -> Result<Self> {
        ensure!(config.get_or("legacy_pad", 0)? == 0, "`legacy_pad` is not supported; give `pads`");
        let mode = match config.find::<String>("mode")?.as_deref() {
            None | Some("constant") => Padding::Constant,
            Some("reflect") => Padding::Reflect,
            Some("edge") => Padding::Edge,
            Some(other) => bail!("`mode`: expected constant, reflect or edge, found {other:?}"),
        };
        let mut pads: [i32; 4] = config.get_or("pads", [0; 4])?;
        if let Some(pad) = config.find("pad")? {
            pads = [pad; 4];
        } else if SIDES.iter().all(|side| config.contains(side)) {
            for (pad, side) in pads.iter_mut().zip(SIDES) {
                *pad = config.get(side)?;
            }
        }
        let [rows, columns] = [0, 1].map(|axis| Sampling::Pad {
            before: pads[axis].into(),
            after: pads[axis + 2].into(),
            mode,
        });
        let blank = config.get_or("value", 0.0)?;
        Ok(Self { rows, columns, blank, channels_last: Order::is_channels_last(config)? })
    }

    fn nearest(config: &FuncConfig) -> Result<Self> {
        let resample = Self::scaling(config, |scale| Sampling::Nearest { scale })?;
        Ok(Self { channels_last: Order::is_channels_last(config)?, ..resample })
    }

    fn bilinear(config: &FuncConfig) -> Result<Self> {
        Self::scaling(config, |scale| Sampling::Linear { scale })
    }

    fn scaling(config: &FuncConfig, sampling: fn(f32) -> Sampling) -> Result<Self> {
        let [rows, columns] = SCALE_KEYS.map(|(key, _)| {
            let scale: f32 = config.get_or(key, 1.0)?;
            ensure!(scale > 0.0 && scale.is_finite(), "`{key}` must be positive, found {scale}");
            Ok(sampling(scale))
        });
        Ok(Self { rows: rows?, columns: columns?, blank: 0.0, channels_last: false })
    }

    pub fn image(&self, batch: &ArgSpec) -> Result<Image> {
        Ok(match (self.channels_last, batch.dims()?) {
            (true, [_, height, width, depth]) => Image { height, width, depth },
            (false, [_, _, height, width]) => Image { height, width, depth: 1 },
        })
    }

    /// The shape of `batch` with its height and width changed by `new_len`.
    fn reshaped(
        &self,
        batch: &ArgSpec,
        new_len: impl Fn(Sampling, usize, usize) -> Option<usize>,
    ) -> Result<[usize; 4]> {
        batch.expect_dtype(&[DType::F32])?;
        let mut shape = batch.dims()?;
        let height = if self.channels_last { 1 } else { 2 };
        for (axis, sampling) in [(height, self.rows), (height + 1, self.columns)] {
            shape[axis] = new_len(sampling, axis, shape[axis])
                .ok_or_else(|| batch.mismatch("images that are large enough for the margins"))?;
        }
        Ok(shape)
    }
}

impl Signature for Resample {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let shape = self.reshaped(&inputs[0], |sampling, _, len| sampling.output_len(len))?;
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        Some(Fact::new(inputs[0].dtype, vec![Dim::UNKNOWN; inputs[0].rank()?]))
    }
}

impl Signature for ResampleGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = inputs.get(1).map(|x| x.dims::<4>()).transpose()?;
        let shape = self.0.reshaped(&inputs[0], |sampling, axis, len| match x {
            Some(x) => Some(x[axis]),
            None => sampling.input_len(len),
        })?;
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }
}
