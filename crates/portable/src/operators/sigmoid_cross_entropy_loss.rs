//! Detectron's loss on masks and on the scores of proposals.

use super::prelude::*;
use crate::formulas::{log_sigmoid, sigmoid};
use crate::loss::{Loss, SCALE, Term, TotalLoss, TotalLossGradient, labelled};

const KEYS: [(&str, &str); 2] =
    [SCALE, ("normalize", "Divides by the number of targets that are not ignored. Default: true.")];

register_signature! {
    /// `logits, targets → loss`: the binary cross entropy of the logits' sigmoids. A target is an
    /// `int32`: 0, 1, or -1 to ignore that logit.
    SigmoidCrossEntropyLoss = |keys| CrossEntropy::new(keys).map(TotalLoss::new),
        inputs: 2, keys: KEYS;
    /// `logits, targets, dloss → dlogits` of `SigmoidCrossEntropyLoss`.
    SigmoidCrossEntropyLossGradient = |keys| CrossEntropy::new(keys).map(TotalLossGradient::new),
        inputs: 3, keys: KEYS;
}

declare_operator! {
    SigmoidCrossEntropyLoss, gradient: &[Input(0), Input(1), OutputGrad(0)] => [0];
    SigmoidCrossEntropyLossGradient;
}

struct CrossEntropy {
    scale: f32,
    normalize: bool,
}

impl CrossEntropy {
    fn new(keys: &FuncConfig) -> Result<Self> {
        Ok(Self { scale: keys.get_or("scale", 1.0)?, normalize: keys.get_or("normalize", true)? })
    }
}

impl Loss for CrossEntropy {
    fn check(&self, inputs: &[BufferArg]) -> Result<()> {
        inputs[1].expect_dtype(&[DType::I32])?;
        inputs[1].expect_len(inputs[0].len())
    }

    fn factor(&self, inputs: &[BufferArg]) -> Result<f32> {
        let count = if self.normalize { labelled(&inputs[1], 2)?.count() } else { 1 };
        Ok(self.scale / count.max(1) as f32)
    }

    fn terms(&self, inputs: &[BufferArg], visit: &mut dyn FnMut(usize, Term)) -> Result<()> {
        let logits = inputs[0].data::<f32>()?;
        for (at, target) in labelled(&inputs[1], 2)? {
            let x = logits[at];
            let value = -log_sigmoid(if target == 1 { x } else { -x });
            visit(at, Term { value, slope: sigmoid(x) - target as f32 });
        }
        Ok(())
    }
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let inputs = [cases::uniform(&[2, 3]), cases::tensor(&[2, 3], &[1, 0, -1, 0, -1, 1])];
    let case = |(normalize, count): (bool, f64)| {
        let loss = cases::scalar("SigmoidCrossEntropyLoss", &inputs, move |inputs| {
            let kept = inputs[0].iter().zip(&inputs[1]).filter(|&(_, &target)| target >= 0.0);
            let terms = kept.map(|(x, target)| x.exp().ln_1p() - x * target);
            3.0 * terms.sum::<f64>() / count
        });
        loss.key("scale", 3.0).key("normalize", normalize)
    };
    [(true, 4.0), (false, 1.0)].map(case).into()
});
