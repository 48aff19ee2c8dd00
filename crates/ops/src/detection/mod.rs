//! The operators of Detectron's models: proposals, boxes, regions and keypoints.

mod boxes;
mod keypoints;
mod limit;
mod overlap;
mod permutation;
mod proposals;
mod pyramid;
mod ranking;
mod regions;
mod sampling;
mod suppression;
#[cfg(test)]
mod tests;
mod transform;

use anyhow::Result;
use doppio_net::Input;

/// Each image's `[height, width, scale]`. There must be `count` of them, if that is known.
fn image_info<'a>(im_info: Input<'a>, count: Option<usize>) -> Result<&'a [[f32; 3]]> {
    const MEANING: &str = "the height, width and scale of each image";
    match (im_info.shape(), count) {
        (&[found, 3], _) if count.map_or(found > 0, |count| count == found) => {}
        (_, Some(count)) => {
            return Err(im_info.mismatch(format_args!("shape [{count}, 3], {MEANING}")));
        }
        (_, None) => return Err(im_info.mismatch(format_args!("shape [images, 3], {MEANING}"))),
    }
    let rows: &[[f32; 3]] = im_info.data()?.as_chunks().0;
    let is_valid = |row: &&[f32; 3]| row.iter().all(|value| value.is_finite()) && row[2] != 0.0;
    match rows.iter().find(|row| !is_valid(row)) {
        Some(row) => Err(im_info.error(anyhow::anyhow!("expected {MEANING}, found {row:?}"))),
        None => Ok(rows),
    }
}
