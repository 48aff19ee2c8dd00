//! Cropping and padding, which both copy between an image and a box inside a larger one.

use anyhow::{Context, Result, ensure};
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_tensor::DType;

use super::float_dims;

const CROP: [(&str, &str); 1] =
    [("crop_corner", "Where the box starts, in NCHW. The first entry is ignored.")];
const PAD: [(&str, &str); 3] = [
    ("channel", "Zeros before and after the channels."),
    ("height", "Zeros above and below."),
    ("width", "Zeros to the left and right."),
];

register_signature! {
    /// `x → y`: the box of the NCHW images `x` that has the size of `y`.
    Crop = |config| Inset::crop(config, false), inputs: 1, outputs: 1, keys: CROP;
    /// `dy → dx`: `dy` in its box, and zero in the rest of `dx`.
    CropGrad = |config| Inset::crop(config, true), inputs: 1, outputs: 1, keys: CROP;
    /// `x → y`: surrounds the NCHW images `x` with zeros.
    Pad = |config| Inset::pad(config, true), inputs: 1, outputs: 1, keys: PAD;
    /// `dy → dx`: `dy` without its padding.
    PadGrad = |config| Inset::pad(config, false), inputs: 1, outputs: 1, keys: PAD;
}

pub struct Inset {
    /// Where the box starts, in channels, height and width.
    pub corner: [usize; 3],
    /// Whether the input is the box and the output the larger image, or the reverse.
    pub embeds: bool,
    /// How much larger that image is; unknown when the output's size says so.
    margins: Option<[usize; 3]>,
}

impl Inset {
    fn crop(config: &FuncConfig, embeds: bool) -> Result<Self> {
        let [_, corner @ ..] = config.get::<[usize; 4]>("crop_corner")?;
        Ok(Self { corner, embeds, margins: None })
    }

    fn pad(config: &FuncConfig, embeds: bool) -> Result<Self> {
        let pads: [[usize; 2]; 3] =
            [config.get("channel")?, config.get("height")?, config.get("width")?];
        let margins = pads.map(|[before, after]| before.saturating_add(after));
        Ok(Self { corner: pads.map(|[before, _]| before), embeds, margins: Some(margins) })
    }
}

impl Signature for Inset {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let input = float_dims::<4>(&inputs[0])?;
        let mut output = input;
        if let Some(margins) = self.margins {
            for (size, margin) in output[1..].iter_mut().zip(margins) {
                let resized =
                    if self.embeds { size.checked_add(margin) } else { size.checked_sub(margin) };
                *size = resized.ok_or_else(|| {
                    inputs[0].mismatch(format_args!("room for padding of {margins:?}"))
                })?;
            }
        } else {
            let given = outputs
                .given_shape(0)
                .context("the output's shape must be given, as it sets the size of the box")?;
            ensure!(given.len() == 4, "the output must have 4 dimensions, found shape {given:?}");
            output[1..].copy_from_slice(&given[1..]);
        }
        let (inner, outer) = if self.embeds { (input, output) } else { (output, input) };
        let fits =
            (0..3).all(|axis| self.corner[axis].saturating_add(inner[axis + 1]) <= outer[axis + 1]);
        ensure!(
            fits,
            "a box of shape {inner:?} at {:?} does not fit in shape {outer:?}",
            self.corner
        );
        outputs.set(0, DType::F32, &output);
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }
}
