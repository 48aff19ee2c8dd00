//! The focal loss (Lin et al., 2017): a cross entropy in which easy examples count for little.

use super::prelude::*;
use crate::class_maps::ClassMaps;
use crate::formulas::log_sigmoid;
use crate::keys::count;
use crate::loss::{Loss, SCALE, Term, TotalLoss, TotalLossGradient, labelled, per_positive};

pub(super) const KEYS: [(&str, &str); 3] = [
    ("alpha", "The weight of positive examples. Others have `1 - alpha`. Default: 0.25."),
    ("gamma", "The power of `1 - p` that weights an example. Default: 1."),
    SCALE,
];
const CLASSES: (&str, &str) = ("num_classes", "The classes, without the background. Default: 80.");

register_signature! {
    /// `logits, labels, positives → loss`: the focal loss of one sigmoid for each class, divided by
    /// `max(1, positives)`.
    ///
    /// The logits are NCHW, with `num_classes` channels for each anchor. An anchor's `int32` label
    /// at a pixel is a class from 1, 0 for the background, or -1 to ignore it.
    SigmoidFocalLoss = |keys| Focal::new(keys, 80).map(TotalLoss::new),
        inputs: 3, keys: KEYS, keys: [CLASSES];
    /// `logits, labels, positives, dloss → dlogits` of `SigmoidFocalLoss`.
    SigmoidFocalLossGradient = |keys| Focal::new(keys, 80).map(TotalLossGradient::new),
        inputs: 4, keys: KEYS, keys: [CLASSES];
}

declare_operator! {
    SigmoidFocalLoss, gradient: &[Input(0), Input(1), Input(2), OutputGrad(0)] => [0];
    SigmoidFocalLossGradient;
}

pub(super) struct Focal {
    alpha: f32,
    gamma: f32,
    scale: f32,
    pub(super) classes: usize,
}

impl Focal {
    pub(super) fn new(keys: &FuncConfig, default_classes: i32) -> Result<Self> {
        Ok(Self {
            alpha: keys.get_or("alpha", 0.25)?,
            gamma: keys.get_or("gamma", 1.0)?,
            scale: keys.get_or("scale", 1.0)?,
            classes: count(keys, "num_classes", default_classes)?,
        })
    }

    /// The loss on an example whose right answer has the probability `p`, and its slope by `log_p`.
    pub(super) fn term(&self, is_positive: bool, p: f32, log_p: f32) -> Term {
        let balance = if is_positive { self.alpha } else { 1.0 - self.alpha };
        let weight = balance * (1.0 - p).powf(self.gamma);
        // This tends to -1 as `p` tends to 1, where it cannot be computed.
        let ratio = if p < 1.0 { p * log_p / (1.0 - p) } else { -1.0 };
        Term { value: -weight * log_p, slope: weight * (self.gamma * ratio - 1.0) }
    }
}

impl Loss for Focal {
    fn check(&self, inputs: &[BufferArg]) -> Result<()> {
        ClassMaps::of(&inputs[0], self.classes)?.expect_labels(&inputs[1])?;
        expect_elements(&inputs[2], DType::F32, 1)
    }

    fn factor(&self, inputs: &[BufferArg]) -> Result<f32> {
        per_positive(self.scale, &inputs[2])
    }

    fn terms(&self, inputs: &[BufferArg], visit: &mut dyn FnMut(usize, Term)) -> Result<()> {
        let maps = ClassMaps::of(&inputs[0], self.classes)?;
        let logits = inputs[0].data::<f32>()?;
        for (site, label) in labelled(&inputs[1], self.classes + 1)? {
            for (class, at) in (1..).zip(maps.positions(site)) {
                let sign = if class == label { 1.0 } else { -1.0 };
                let log_p = log_sigmoid(sign * logits[at]);
                let p = log_p.exp();
                let Term { value, slope } = self.term(class == label, p, log_p);
                visit(at, Term { value, slope: slope * sign * (1.0 - p) });
            }
        }
        Ok(())
    }
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let inputs = [
        cases::distinct(&[2, 4, 1, 2]),
        cases::tensor(&[2, 2, 1, 2], &[0, 1, 2, -1, 2, 0, 1, 1]),
        cases::tensor(&[1], &[2.0f32]),
    ];
    let loss = cases::scalar("SigmoidFocalLoss", &inputs, |inputs| {
        let terms = inputs[0].indexed_iter().map(|(at, x)| {
            let p = 1.0 / (1.0 + (-x).exp());
            match inputs[1][[at[0], at[1] / 2, at[2], at[3]]] {
                -1.0 => 0.0,
                label if label as usize == at[1] % 2 + 1 => -0.25 * (1.0 - p).powi(2) * p.ln(),
                _ => -0.75 * p.powi(2) * (1.0 - p).ln(),
            }
        });
        3.0 * terms.sum::<f64>() / 2.0
    });
    vec![loss.key("num_classes", 2).key("gamma", 2.0).key("scale", 3.0)]
});
