//! RetinaNet's loss on the boxes of those anchors that match an object.

use super::prelude::*;
use super::smooth_l1_loss::{KEYS, SmoothL1};
use crate::loss::{Loss, Term, TotalLoss, TotalLossGradient, per_positive};

register_signature! {
    /// `x, targets, locations, positives → loss`: the smooth L1 loss on some boxes of an NCHW `x`,
    /// divided by `max(1, positives)`.
    ///
    /// A location is a `float32` row `image, channel, y, x`. The four channels from there on are
    /// compared with the same row of `targets`.
    SelectSmoothL1Loss = |keys| SmoothL1::new(keys).map(Selected).map(TotalLoss::new),
        inputs: 4, keys: KEYS;
    /// `x, targets, locations, positives, dloss → dx` of `SelectSmoothL1Loss`.
    SelectSmoothL1LossGradient = |keys| SmoothL1::new(keys).map(Selected).map(TotalLossGradient::new),
        inputs: 5, keys: KEYS;
}

declare_operator! {
    SelectSmoothL1Loss, gradient: &[Input(0), Input(1), Input(2), Input(3), OutputGrad(0)] => [0];
    SelectSmoothL1LossGradient;
}

struct Selected(SmoothL1);

impl Loss for Selected {
    fn check(&self, inputs: &[BufferArg]) -> Result<()> {
        inputs[0].dims::<4>()?;
        let targets = &inputs[1];
        targets.expect_dtype(&[DType::F32])?;
        if !targets.is_empty() && !matches!(targets.shape(), [_, 4]) {
            return Err(targets.mismatch("a matrix with 4 columns"));
        }
        expect_elements(&inputs[2], DType::F32, targets.len())?;
        expect_elements(&inputs[3], DType::F32, 1)
    }

    fn factor(&self, inputs: &[BufferArg]) -> Result<f32> {
        per_positive(self.0.scale, &inputs[3])
    }

    fn terms(&self, inputs: &[BufferArg], visit: &mut dyn FnMut(usize, Term)) -> Result<()> {
        let shape = inputs[0].dims()?;
        let x = inputs[0].data::<f32>()?;
        let targets = inputs[1].data::<f32>()?.as_chunks::<4>().0;
        let locations = inputs[2].data::<f32>()?.as_chunks().0;
        for (row, (location, target)) in locations.iter().zip(targets).enumerate() {
            let first = position(*location, shape).ok_or_else(|| {
                inputs[2].error(anyhow!("row {row} is {location:?}, which is no box of {shape:?}"))
            })?;
            for (at, target) in (first..).step_by(shape[2] * shape[3]).zip(target) {
                visit(at, self.0.term(x[at] - target));
            }
        }
        Ok(())
    }
}

/// Where the first of a box's four numbers is, if they all lie within `shape`.
fn position(location: [f32; 4], shape: [usize; 4]) -> Option<usize> {
    let extents = [1, 4, 1, 1];
    (0..4).try_fold(0, |position, axis| {
        let index = (location[axis] >= 0.0).then_some(location[axis] as usize)?;
        (index.checked_add(extents[axis])? <= shape[axis]).then(|| position * shape[axis] + index)
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    const LOCATIONS: [[usize; 4]; 3] = [[0, 0, 0, 0], [1, 1, 0, 1], [0, 1, 0, 1]];
    let case = |(boxes, positives): (usize, f32)| {
        let locations = LOCATIONS[..boxes].as_flattened().iter().map(|&index| index as f32);
        let inputs = [
            cases::uniform(&[2, 5, 1, 2]),
            cases::uniform(&[boxes, 4]),
            cases::tensor(&[boxes, 4], &Vec::from_iter(locations)),
            cases::tensor(&[1], &[positives]),
        ];
        let loss = cases::scalar("SelectSmoothL1Loss", &inputs, move |inputs| {
            let terms = inputs[1].indexed_iter().map(|(at, target)| {
                let [image, channel, y, x] = LOCATIONS[at[0]];
                let error = (inputs[0][[image, channel + at[1], y, x]] - target).abs();
                if error < 0.5 { error * error } else { error - 0.25 }
            });
            3.0 * terms.sum::<f64>() / f64::from(positives.max(1.0))
        });
        loss.key("beta", 0.5).key("scale", 3.0)
    };
    [(3, 2.0), (1, 0.0), (0, 1.0)].map(case).into()
});
