//! Refining proposals, once for each class.

use anyhow::{Result, anyhow};
use doppio_net::{Io, OpContext, Operator, register_operator};

use super::boxes::{Decoder, ROTATED_ARG};
use super::image_info;

register_operator! {
    /// `rois, deltas, im_info → boxes, batch_splits?`: moves each region by each class's deltas.
    ///
    /// A row of `rois` is a box, after its image's index if there are several images. `deltas` and
    /// `boxes` have a box's worth of columns for each class. `batch_splits` counts each image's rows.
    BBoxTransform = Transform::new, inputs: 3, outputs: 1..=2, pure: true,
        args: [
            ("weights", "What the deltas of x, y, width and height are divided by. Default: 1."),
            ("apply_scale", "Results are in the scaled image's pixels, not the original's. Default: 1."),
            ROTATED_ARG,
        ],
        args: Decoder::ARGS;
}

struct Transform {
    decoder: Decoder,
    apply_scale: bool,
    splits: Vec<f32>,
}

impl Transform {
    fn new(cx: &OpContext) -> Result<Self> {
        let mut decoder = Decoder::new(cx)?;
        decoder.weights = (cx.arg_or("weights", vec![1.0; 4])?.try_into())
            .map_err(|found| anyhow!("argument `weights`: expected 4 numbers, found {found:?}"))?;
        decoder.check()?;
        Ok(Self { decoder, apply_scale: cx.arg_or("apply_scale", true)?, splits: Vec::new() })
    }
}

impl Operator for Transform {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let [rois, deltas, im_info] = io.inputs()?;
        let format = self.decoder.format;
        let [count, columns] = rois.dims()?;
        let len = format.len();
        if columns != len && columns != len + 1 {
            return Err(rois.mismatch(format_args!("{len} or {} columns", len + 1)));
        }
        let row_len = match *deltas.shape() {
            [rows, row_len] if rows == count && row_len % len == 0 => row_len,
            _ => return Err(deltas.mismatch(format_args!("shape [{count}, {len} * classes]"))),
        };
        let infos = image_info(im_info, (columns == len).then_some(1))?;
        self.splits.clear();
        self.splits.resize(infos.len(), 0.0);
        let deltas = deltas.data::<f32>()?;
        let boxes = io.output(0).resized(&[count, row_len])?;
        for (row, roi) in rois.data::<f32>()?.chunks(columns).enumerate() {
            let image = if columns > len { roi[0] } else { 0.0 };
            let Some(&[height, width, scale]) = infos.get(image as usize).filter(|_| image >= 0.0)
            else {
                let name = im_info.name();
                let images = infos.len();
                let fault =
                    anyhow!("region {row} is in image {image}, but `{name}` lists {images}");
                return Err(rois.error(fault));
            };
            self.splits[image as usize] += 1.0;
            let size = [height, width].map(|side| (side / scale + 0.5).trunc());
            let mut from = format.read(&roi[columns - len..]);
            from[..4].iter_mut().for_each(|value| *value /= scale);
            for at in (row * row_len..(row + 1) * row_len).step_by(len) {
                let mut moved = self.decoder.decode(from, format.read(&deltas[at..]), size);
                if self.apply_scale {
                    moved[..4].iter_mut().for_each(|value| *value *= scale);
                }
                boxes[at..][..len].copy_from_slice(&moved[..len]);
            }
        }
        io.all_outputs().skip(1).try_for_each(|splits| splits.assign(&[infos.len()], &self.splits))
    }
}
