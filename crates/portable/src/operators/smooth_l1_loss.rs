//! The loss on boxes of Fast R-CNN (Girshick, 2015).

use super::prelude::*;
use crate::loss::{Loss, SCALE, Term, TotalLoss, TotalLossGradient};

pub(super) const KEYS: [(&str, &str); 2] =
    [("beta", "The error at which the loss turns from quadratic to linear. Default: 1."), SCALE];

register_signature! {
    /// `x, target, inner, outer → loss`: the sum of `outer * smooth_l1(inner * (x - target))`,
    /// divided by the number of rows.
    SmoothL1Loss = |keys| SmoothL1::new(keys).map(TotalLoss::new), inputs: 4, keys: KEYS;
    /// `x, target, inner, outer, dloss → dx` of `SmoothL1Loss`.
    SmoothL1LossGradient = |keys| SmoothL1::new(keys).map(TotalLossGradient::new),
        inputs: 5, keys: KEYS;
}

declare_operator! {
    SmoothL1Loss, gradient: &[Input(0), Input(1), Input(2), Input(3), OutputGrad(0)] => [0];
    SmoothL1LossGradient;
}

pub(super) struct SmoothL1 {
    beta: f32,
    pub(super) scale: f32,
}

impl SmoothL1 {
    pub(super) fn new(keys: &FuncConfig) -> Result<Self> {
        let beta: f32 = keys.get_or("beta", 1.0)?;
        ensure!(beta > 0.0, "`beta` must be positive, found {beta}");
        Ok(Self { beta, scale: keys.get_or("scale", 1.0)? })
    }

    pub(super) fn term(&self, error: f32) -> Term {
        if error.abs() < self.beta {
            Term { value: 0.5 * error * error / self.beta, slope: error / self.beta }
        } else {
            Term { value: error.abs() - 0.5 * self.beta, slope: error.signum() }
        }
    }
}

impl Loss for SmoothL1 {
    fn check(&self, inputs: &[BufferArg]) -> Result<()> {
        let x = &inputs[0];
        let [rows, _] = rows_and_width(x)?;
        if inputs[1].shape().first() != Some(&rows) {
            return Err(inputs[1].mismatch(format_args!("{rows} rows")));
        }
        inputs[1..].iter().try_for_each(|input| expect_elements(input, DType::F32, x.len()))
    }

    fn factor(&self, inputs: &[BufferArg]) -> Result<f32> {
        Ok(self.scale / inputs[0].shape()[0].max(1) as f32)
    }

    fn terms(&self, inputs: &[BufferArg], visit: &mut dyn FnMut(usize, Term)) -> Result<()> {
        let target = inputs[1].data::<f32>()?;
        let inner = inputs[2].data::<f32>()?;
        let outer = inputs[3].data::<f32>()?;
        for (at, x) in inputs[0].data::<f32>()?.iter().enumerate() {
            let Term { value, slope } = self.term(inner[at] * (x - target[at]));
            visit(at, Term { value: outer[at] * value, slope: outer[at] * inner[at] * slope });
        }
        Ok(())
    }
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let case = |rows: usize| {
        let inputs = [(); 4].map(|()| cases::uniform(&[rows, 4]));
        let loss = cases::scalar("SmoothL1Loss", &inputs, move |inputs| {
            let errors = (&inputs[0] - &inputs[1]) * &inputs[2];
            let terms = errors.mapv(|e| if e.abs() < 0.25 { 2.0 * e * e } else { e.abs() - 0.125 });
            3.0 * (terms * &inputs[3]).sum() / rows.max(1) as f64
        });
        loss.key("beta", 0.25).key("scale", 3.0)
    };
    [5, 0].map(case).into()
});
