//! Moving the pixels of each block of an image into images of their own, and back.

use super::prelude::*;
use crate::keys::count;

const KEYS: [(&str, &str); 3] = [
    ("block_size", "The height and width of a block. Default: 2."),
    ("pad", "The zeros around the large images. Default: 0."),
    ("pad_t, pad_l, pad_b, pad_r", "Those at the top, left, bottom and right. Default: `pad`."),
];

register_signature! {
    /// `x → y`: pads NCHW images, and makes a smaller image of each position within their blocks.
    SpaceToBatch = space_to_batch, keys: KEYS;
    /// `y → x`: the reverse of `SpaceToBatch`, which crops the padding.
    BatchToSpace = batch_to_space, keys: KEYS;
}

declare_operator! {
    SpaceToBatch, gradient: &[OutputGrad(0)] => [0], by: BatchToSpace;
    BatchToSpace, gradient: &[OutputGrad(0)] => [0], by: SpaceToBatch;
}

#[derive(Clone, Copy)]
struct Blocks {
    size: usize,
    /// Before and after, for the rows and then the columns.
    pads: [[usize; 2]; 2],
}

impl Blocks {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let order = keys.find::<String>("order")?;
        ensure!(order.is_none_or(|order| order == "NCHW"), "`order` must be \"NCHW\"");
        let all: i32 = keys.get_or("pad", 0)?;
        let pad = |name| {
            usize::try_from(keys.get_or(name, all)?).ok().context("a pad must not be negative")
        };
        let pads = [[pad("pad_t")?, pad("pad_b")?], [pad("pad_l")?, pad("pad_r")?]];
        Ok(Self { size: count(keys, "block_size", 2)?, pads })
    }

    fn small_shape(self, x: &BufferArg) -> Result<[usize; 4]> {
        let [images, channels, height, width] = x.dims()?;
        let blocks = |size: usize, [before, after]: [usize; 2]| match size + before + after {
            padded if padded.is_multiple_of(self.size) => Ok(padded / self.size),
            padded => {
                Err(x.error(anyhow!("`block_size` does not divide the padded size {padded}")))
            }
        };
        let images = images.saturating_mul(self.size * self.size);
        Ok([images, channels, blocks(height, self.pads[0])?, blocks(width, self.pads[1])?])
    }

    fn large_shape(self, y: &BufferArg) -> Result<[usize; 4]> {
        let [images, channels, height, width] = y.dims()?;
        let area = self.size * self.size;
        if !images.is_multiple_of(area) {
            return Err(y.mismatch(format_args!("a multiple of {area} images")));
        }
        let cropped = |blocks: usize, [before, after]: [usize; 2]| {
            let size = blocks.saturating_mul(self.size).checked_sub(before + after);
            size.context("the pads exceed the result")
        };
        Ok([images / area, channels, cropped(height, self.pads[0])?, cropped(width, self.pads[1])?])
    }

    /// Where each element of the large images lies among the small ones.
    fn places(self, large: [usize; 4], small: [usize; 4]) -> impl Iterator<Item = usize> {
        let [images, channels, height, width] = large;
        (0..large.iter().product()).map(move |at: usize| {
            let row = at / width % height + self.pads[0][0];
            let column = at % width + self.pads[1][0];
            let offset = row % self.size * self.size + column % self.size;
            let plane = offset * images * channels + at / width / height;
            (plane * small[2] + row / self.size) * small[3] + column / self.size
        })
    }
}

fn reshaping(
    shape: impl Fn(&BufferArg) -> Result<[usize; 4]>,
) -> impl Fn(&[BufferArg], &mut OutputSpecs) -> Result<()> {
    move |inputs, outputs| {
        expect_floats(inputs)?;
        outputs.set(0, DType::F32, &shape(&inputs[0])?);
        Ok(())
    }
}

fn space_to_batch(keys: &FuncConfig) -> Result<Plain> {
    let blocks = Blocks::new(keys)?;
    Ok(Plain::new(reshaping(move |x| blocks.small_shape(x)), move |inputs, outputs| {
        let places = blocks.places(inputs[0].dims()?, outputs[0].dims()?);
        let [y] = floats_mut(outputs)?;
        y.fill(0.0);
        places.zip(inputs[0].data::<f32>()?).for_each(|(place, &x)| y[place] = x);
        Ok(())
    }))
}

fn batch_to_space(keys: &FuncConfig) -> Result<Plain> {
    let blocks = Blocks::new(keys)?;
    Ok(Plain::new(reshaping(move |y| blocks.large_shape(y)), move |inputs, outputs| {
        let places = blocks.places(outputs[0].dims()?, inputs[0].dims()?);
        let [y] = floats(inputs)?;
        places.zip(outputs[0].data_mut::<f32>()?).for_each(|(place, x)| *x = y[place]);
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let case = cases::case("SpaceToBatch", &[cases::uniform(&[2, 3, 2, 4])], |x| {
        ArrayD::from_shape_fn(vec![8, 3, 2, 3], |at| {
            let row = (2 * at[2] + at[0] / 4).wrapping_sub(1);
            let column = (2 * at[3] + at[0] / 2 % 2).wrapping_sub(1);
            x[0].get([at[0] % 2, at[1], row, column]).copied().unwrap_or(0.0)
        })
    });
    vec![case.key("pad", 1)]
});
