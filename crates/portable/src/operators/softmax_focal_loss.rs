//! The focal loss of a softmax over the classes and the background.

use super::prelude::*;
use super::sigmoid_focal_loss::{Focal, KEYS};
use crate::class_maps::ClassMaps;
use crate::loss::{Loss, Term, labelled, scalar_fact};

const CLASSES: (&str, &str) = ("num_classes", "The classes, with the background. Default: 81.");

register_signature! {
    /// `logits, labels, positives → loss, p`: the focal loss of a softmax `p`, divided by
    /// `max(1, positives)`.
    ///
    /// The logits are NCHW, with `num_classes` channels for each anchor. An anchor's `int32` label
    /// at a pixel is a class, of which 0 is the background, or -1 to ignore it.
    SoftmaxFocalLoss = |keys| Focal::new(keys, 81).map(Forward),
        inputs: 3, outputs: 2, keys: KEYS, keys: [CLASSES];
    /// `logits, labels, positives, p, dloss → dlogits` of `SoftmaxFocalLoss`.
    SoftmaxFocalLossGradient = |keys| Focal::new(keys, 81).map(Backward),
        inputs: 5, keys: KEYS, keys: [CLASSES];
}

register_function!(Forward, Cpu, forward);
register_function!(Backward, Cpu, backward);

declare_operator! {
    SoftmaxFocalLoss, gradient: &[Input(0), Input(1), Input(2), Output(1), OutputGrad(0)] => [0];
    SoftmaxFocalLossGradient;
}

struct Forward(Focal);

impl Signature for Forward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        self.0.check(inputs)?;
        outputs.set(0, DType::F32, &[]);
        outputs.set_like(1, &inputs[0]);
        Ok(())
    }

    fn fact(&self, _: &[&Fact]) -> Option<Fact> {
        Some(scalar_fact())
    }
}

fn term(focal: &Focal, label: usize, p: f32) -> Term {
    focal.term(label > 0, p, p.max(f32::MIN_POSITIVE).ln())
}

fn forward(
    Forward(focal): &Forward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let maps = ClassMaps::of(&inputs[0], focal.classes)?;
    let labels = labelled(&inputs[1], maps.classes)?;
    let p = outputs[1].data_mut::<f32>()?;
    maps.softmax(inputs[0].data()?, p);
    let terms = labels.map(|(site, label)| term(focal, label, p[maps.position(site, label)]));
    let total: f64 = terms.map(|term| f64::from(term.value)).sum();
    outputs[0].data_mut::<f32>()?[0] = total as f32 * focal.factor(inputs)?;
    Ok(())
}

struct Backward(Focal);

impl Signature for Backward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        self.0.check(inputs)?;
        expect_elements(&inputs[3], DType::F32, inputs[0].len())?;
        expect_elements(&inputs[4], DType::F32, 1)?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn backward(
    Backward(focal): &Backward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let maps = ClassMaps::of(&inputs[0], focal.classes)?;
    let labels = labelled(&inputs[1], maps.classes)?;
    let p = inputs[3].data::<f32>()?;
    let factor = focal.factor(inputs)? * number(&inputs[4])?;
    let dx = outputs[0].data_mut::<f32>()?;
    dx.fill(0.0);
    for (site, label) in labels {
        let slope = term(focal, label, p[maps.position(site, label)]).slope;
        maps.cross_entropy_gradient(p, site, label, -factor * slope, dx);
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let inputs = [
        cases::distinct(&[1, 6, 1, 2]),
        cases::tensor(&[1, 2, 1, 2], &[0, 2, -1, 1]),
        cases::tensor(&[1], &[2.0f32]),
    ];
    let loss = cases::several("SoftmaxFocalLoss", &inputs, |inputs| {
        let p = cases::grouped_softmax(&inputs[0], 3);
        let term = |alpha: f64, p: f64| -alpha * (1.0 - p).powi(2) * p.ln();
        let total =
            term(0.75, p[[0, 0, 0, 0]]) + term(0.25, p[[0, 2, 0, 1]]) + term(0.25, p[[0, 4, 0, 1]]);
        [cases::number(3.0 * total / 2.0), p]
    });
    vec![loss.key("num_classes", 3).key("gamma", 2.0).key("scale", 3.0)]
});
