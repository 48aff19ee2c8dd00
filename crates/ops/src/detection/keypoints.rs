//! Finding keypoints between the pixels of their heat maps.

use anyhow::Result;
use doppio_net::{Io, OpContext, Operator, register_operator};

register_operator! {
    /// `heatmaps, boxes → keypoints`: the peak of each map, refined by a quadratic fit.
    ///
    /// `heatmaps` is `[n, k, side, side]`, over the boxes `[n, 4]`. `keypoints` is `[n, 4, k]`: x, y,
    /// the score and the probability.
    HeatmapMaxKeypoint = keypoints, inputs: 2, pure: true,
        args: [("should_output_softmax", "Whether to compute the probability. Default: 0.")];
}

fn keypoints(cx: &OpContext) -> Result<impl Operator + use<>> {
    let with_probability = cx.arg_or("should_output_softmax", false)?;
    Ok(move |io: &mut Io| {
        let [heatmaps, boxes] = io.inputs()?;
        let [count, kinds, side, width] = heatmaps.dims()?;
        let [rows, columns] = boxes.dims()?;
        if side != width || side < 2 {
            return Err(heatmaps.mismatch("square maps of at least 2 by 2"));
        }
        if rows != count || columns < 4 {
            return Err(boxes.mismatch(format_args!("shape [{count}, 4]")));
        }
        let boxes = boxes.data::<f32>()?;
        let y = io.output(0).resized(&[count, 4, kinds])?;
        for (index, map) in heatmaps.data::<f32>()?.chunks(side * side).enumerate() {
            let roi = index / kinds;
            let kind = index % kinds;
            let top = (0..map.len()).fold(0, |top, at| if map[at] > map[top] { at } else { top });
            let pixel = [top % side, top / side];
            let frame = &boxes[roi * columns..];
            let (offset, score) = refine(map, side, pixel);
            let [across, down] = [0, 1].map(|axis| {
                let extent = (frame[axis + 2] - frame[axis]).max(1.0);
                frame[axis] + (pixel[axis] as f32 + 0.5 + offset[axis]) * extent / side as f32
            });
            let total = || map.iter().map(|value| (value - map[top]).exp()).sum::<f32>();
            let probability = if with_probability { total().recip() } else { 0.0 };
            for (row, value) in [across, down, score, probability].into_iter().enumerate() {
                y[(roi * 4 + row) * kinds + kind] = value;
            }
        }
        Ok(())
    })
}

/// One Newton step from the pixel `[x, y]`, and the fitted value there. The map mirrors at its edges.
fn refine(map: &[f32], side: usize, pixel: [usize; 2]) -> ([f32; 2], f32) {
    const MAX_STEP: f32 = 1.5;
    const FLAT: f32 = 1e-4;
    let [[left, x, right], [up, y, down]] =
        pixel.map(|at| [at.abs_diff(1), at, if at + 1 < side { at + 1 } else { at - 1 }]);
    let at = |x: usize, y: usize| map[y * side + x];
    let peak = at(x, y);
    let gx = (at(right, y) - at(left, y)) / 2.0;
    let gy = (at(x, down) - at(x, up)) / 2.0;
    let xx = at(left, y) - 2.0 * peak + at(right, y);
    let yy = at(x, up) - 2.0 * peak + at(x, down);
    let xy = (at(right, down) - at(left, down) - at(right, up) + at(left, up)) / 4.0;
    let determinant = xx * yy - xy * xy;
    if determinant.abs() < FLAT {
        return ([0.0; 2], peak);
    }
    let step = [xy * gy - yy * gx, xy * gx - xx * gy].map(|term| term / determinant);
    let excess = (step[0].abs().max(step[1].abs()) / MAX_STEP).max(1.0);
    let [dx, dy] = step.map(|step| step / excess);
    ([dx, dy], peak + gx * dx + gy * dy + (xx * dx * dx + yy * dy * dy) / 2.0 + xy * dx * dy)
}
