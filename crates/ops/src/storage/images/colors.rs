//! Jittering and normalising the colours of a crop.

use anyhow::{Result, bail, ensure};
use doppio_net::OpContext;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand_distr::StandardNormal;

use super::picture::luma;

pub(super) const ARGS: [(&str, &str); 11] = [
    ("color", "With 0, give one grey channel. Default: 1."),
    ("color_jitter", "In training, scale saturation, brightness and contrast, in a random order."),
    ("img_saturation", "How far its factor may be from 1. Default: 0.4."),
    ("img_brightness", "Likewise."),
    ("img_contrast", "Likewise."),
    (
        "color_lighting",
        "In training, add noise along the principal components of ImageNet's colours.",
    ),
    ("color_lighting_std", "The standard deviation of that noise. Default: 0.1."),
    ("mean", "What to subtract at the end. Default: 0."),
    ("std", "What to divide by then. Default: 1."),
    ("mean_per_channel", "In place of `mean`: blue, green and red."),
    ("std_per_channel", "In place of `std`."),
];

/// The principal components of ImageNet's colours: each one's eigenvalue, and its direction in
/// blue, green and red on a scale of 255. They are for the lighting noise of Krizhevsky et al.,
/// "ImageNet Classification with Deep Convolutional Neural Networks".
const PRINCIPAL_COMPONENTS: [(f32, [f32; 3]); 3] = [
    (0.2175, [-148.818, -148.104, -144.7125]),
    (0.0188, [-177.174, -1.1475, 183.396]),
    (0.0045, [107.1765, -207.57, 102.2295]),
];

#[derive(Clone, Copy)]
enum Quality {
    Saturation,
    Brightness,
    Contrast,
}

#[derive(Clone)]
pub(super) struct Colors {
    pub(super) channels: usize,
    /// How far each quality's factor may be from 1.
    jitter: Option<[(Quality, f32); 3]>,
    lighting_deviation: Option<f32>,
    means: [f32; 3],
    scales: [f32; 3],
}

impl Colors {
    pub(super) fn new(cx: &OpContext, is_training: bool) -> Result<Self> {
        let has_color = cx.arg_or("color", true)?;
        let is_on = |name| anyhow::Ok(cx.arg_or(name, false)? && has_color && is_training);
        let jitter = [
            (Quality::Saturation, cx.arg_or("img_saturation", 0.4)?),
            (Quality::Brightness, cx.arg_or("img_brightness", 0.4)?),
            (Quality::Contrast, cx.arg_or("img_contrast", 0.4)?),
        ];
        let lighting_deviation = cx.arg_or("color_lighting_std", 0.1)?;
        let deviations = per_channel(cx, "std", 1.0)?;
        ensure!(!deviations.contains(&0.0), "`std` cannot be 0");
        Ok(Self {
            channels: if has_color { 3 } else { 1 },
            jitter: is_on("color_jitter")?.then_some(jitter),
            lighting_deviation: is_on("color_lighting")?.then_some(lighting_deviation),
            means: per_channel(cx, "mean", 0.0)?,
            scales: deviations.map(f32::recip),
        })
    }

    pub(super) fn apply(&self, values: &mut [f32], random: &mut SmallRng) {
        if self.channels == 1 {
            values.iter_mut().for_each(|grey| *grey = (*grey - self.means[0]) * self.scales[0]);
            return;
        }
        let pixels = values.as_chunks_mut::<3>().0;
        if let Some(mut jitter) = self.jitter {
            jitter.shuffle(random);
            for (quality, reach) in jitter {
                quality.scale(pixels, 1.0 + reach * random.random_range(-1.0f32..1.0));
            }
        }
        let mut means = self.means;
        if let Some(deviation) = self.lighting_deviation {
            for (eigenvalue, direction) in PRINCIPAL_COMPONENTS {
                let step = eigenvalue * deviation * random.sample::<f32, _>(StandardNormal);
                means.iter_mut().zip(direction).for_each(|(mean, part)| *mean -= step * part);
            }
        }
        for pixel in pixels {
            for ((value, mean), scale) in pixel.iter_mut().zip(means).zip(self.scales) {
                *value = (*value - mean) * scale;
            }
        }
    }
}

impl Quality {
    /// Multiplies each pixel's distance from a grey by `factor`. The quality decides which grey.
    fn scale(self, pixels: &mut [[f32; 3]], factor: f32) {
        let common_grey = match self {
            Self::Saturation => None,
            Self::Brightness => Some(0.0),
            Self::Contrast => {
                let total: f64 = pixels.iter().map(|&pixel| f64::from(luma(pixel))).sum();
                Some((total / pixels.len() as f64) as f32)
            }
        };
        for pixel in pixels {
            let grey = common_grey.unwrap_or_else(|| luma(*pixel));
            *pixel = pixel.map(|value| grey + (value - grey) * factor);
        }
    }
}

fn per_channel(cx: &OpContext, name: &str, default: f32) -> Result<[f32; 3]> {
    match cx.arg_or(&format!("{name}_per_channel"), Vec::new())?[..] {
        [] => Ok([cx.arg_or(name, default)?; 3]),
        [all] => Ok([all; 3]),
        [blue, green, red] => Ok([blue, green, red]),
        _ => bail!("`{name}_per_channel` needs 1 or 3 values"),
    }
}
