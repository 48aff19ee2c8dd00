//! Between a camera's packed pixels and the float planes of a style transfer net.

use anyhow::{Context, Result, ensure};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use rand::RngExt;
use rand_distr::Normal;

use crate::fill::generator;

register_operator! {
    /// `pixels, mean → x`: turns `uint8` BGRA images `[n, h, w, 4]` into floats `[n, 3, h, w]`,
    /// subtracts each channel's mean and adds noise.
    ///
    /// The noise is drawn once, so that the frames of a video do not flicker.
    PackedInt8BGRANHWCToNCHWCStylizerPreprocess = unpack, inputs: 2,
        args: [
            ("noise_std", "The noise's standard deviation. Default: 10."),
            ("noise_size", "After how many values the noise repeats. Default: 491."),
        ];
    /// `x, mean → pixels`: adds each channel's mean to floats `[n, 3, h, w]`, and packs them as
    /// opaque `uint8` BGRA images `[n, h, w, 4]`.
    BRGNCHWCToPackedInt8BGRAStylizerDeprocess = |_| Ok(pack), inputs: 2, pure: true;
}

const MAX_NOISE_SIZE: usize = 1 << 24;

fn means(mean: Input) -> Result<[f32; 3]> {
    mean.data()?.try_into().map_err(|_| mean.mismatch("3 elements"))
}

fn unpack(cx: &OpContext) -> Result<impl Operator + use<>> {
    let size = cx.arg_or("noise_size", 491)?;
    let spread = cx.arg_or("noise_std", 10.0f32)?;
    ensure!(
        (1..=MAX_NOISE_SIZE).contains(&size),
        "`noise_size`: expected 1 to {MAX_NOISE_SIZE}, found {size}"
    );
    let normal = Normal::new(0.0, spread).with_context(|| format!("`noise_std` is {spread}"))?;
    let draws: Vec<f32> = generator(cx).sample_iter(normal).take(size).collect();
    // The cycle runs through each pixel's channels in turn, so it also repeats every `size` pixels.
    let noise = [0, 1, 2]
        .map(|channel| Vec::from_iter((0..size).map(|at| draws[(3 * at + channel) % size])));
    Ok(move |io: &mut Io| {
        let [pixels, mean] = io.inputs()?;
        let ([batch, height, width, 4], means) = (pixels.dims()?, means(mean)?) else {
            return Err(pixels.mismatch("shape [n, height, width, 4]"));
        };
        let pixels = pixels.data::<u8>()?.as_chunks::<4>().0;
        let area = height * width;
        let planes = io.output(0).resized::<f32>(&[batch, 3, height, width])?;
        for (index, plane) in planes.chunks_mut(area.max(1)).enumerate() {
            let image = &pixels[index / 3 * area..];
            let channel = index % 3;
            for (run, pixels) in plane.chunks_mut(size).zip(image.chunks(size)) {
                for ((value, &pixel), noise) in run.iter_mut().zip(pixels).zip(&noise[channel]) {
                    let byte = (u32::from_le_bytes(pixel) >> (8 * channel)) as u8;
                    *value = f32::from(byte) - means[channel] + noise;
                }
            }
        }
        Ok(())
    })
}

fn pack(io: &mut Io) -> Result<()> {
    let [x, mean] = io.inputs()?;
    let ([batch, 3, height, width], means) = (x.dims()?, means(mean)?) else {
        return Err(x.mismatch("shape [n, 3, height, width]"));
    };
    let planes = x.data::<f32>()?;
    let area = height * width;
    let pixels = io.output(0).resized::<u8>(&[batch, height, width, 4])?.as_chunks_mut().0;
    for (index, image) in pixels.chunks_mut(area.max(1)).enumerate() {
        let [blue, green, red] = [0, 1, 2].map(|channel| &planes[(3 * index + channel) * area..]);
        for (((pixel, blue), green), red) in image.iter_mut().zip(blue).zip(green).zip(red) {
            let color =
                byte(blue + means[0]) | byte(green + means[1]) << 8 | byte(red + means[2]) << 16;
            *pixel = (color | 0xFF << 24).to_le_bytes();
        }
    }
    Ok(())
}

/// `value as u8`, in steps that compile to vector instructions, which that cast does not.
fn byte(value: f32) -> u32 {
    // Adding this rounds to an integer, which then sits in the lowest bits.
    const SHIFT: f32 = (1 << 23) as f32;
    let value = if value > 0.0 { value } else { 0.0 };
    let value = if value < 255.0 { value } else { 255.0 };
    let nearest = value + SHIFT;
    (nearest.to_bits() & 0xFF) - u32::from(nearest - SHIFT > value)
}
