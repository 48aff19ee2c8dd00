//! The cross entropy of a softmax over the channels, at each pixel.

use doppio_signatures::loss::Labels;

use super::prelude::*;
use crate::class_maps::ClassMaps;
use crate::loss::labelled;

const KEYS: [(&str, &str); 1] =
    [("scale", "A factor on the gradient, but not on the loss, as in Caffe2. Default: 1.")];

register_signature! {
    /// `logits, labels, weights? → p, loss`: the softmax over the channels of NCHW images, and the
    /// weighted mean of its cross entropy. A pixel's `int32` label is a channel, or -1 to ignore it.
    SpatialSoftmaxWithLoss = |_| Ok(Forward), inputs: 2..=3, outputs: 2, keys: KEYS,
        keeps_shape: true;
    /// `logits, labels, weights?, p, dloss → dlogits` of `SpatialSoftmaxWithLoss`.
    SpatialSoftmaxWithLossGradient = |keys| Ok(Backward { scale: keys.get_or("scale", 1.0)? }),
        inputs: 4..=5, keys: KEYS, keeps_shape: true;
}

register_function!(Forward, Cpu, forward);
register_function!(Backward, Cpu, backward);

declare_operator! {
    SpatialSoftmaxWithLoss,
        gradient: &[Input(0), Input(1), Input(2), Output(0), OutputGrad(1)] => [0];
    SpatialSoftmaxWithLossGradient;
}

/// Checks the forward inputs.
fn class_maps(inputs: &[BufferArg]) -> Result<ClassMaps> {
    let [images, channels, height, width] = inputs[0].dims()?;
    let maps = ClassMaps::of(&inputs[0], channels)?;
    inputs[1].expect_dtype(&[DType::I32])?;
    inputs[1].expect_shape(&[images, height, width])?;
    inputs.get(2).map(|weights| expect_elements(weights, DType::F32, maps.sites)).transpose()?;
    Ok(maps)
}

/// Each pixel that is not ignored, with its label and its share of the mean.
fn shares<'a>(
    inputs: &[BufferArg<'a>],
    maps: ClassMaps,
) -> Result<impl Iterator<Item = (usize, usize, f32)> + use<'a>> {
    let weights = inputs.get(2).map(BufferArg::data::<f32>).transpose()?;
    let weight = move |site: usize| weights.map_or(1.0, |weights| weights[site]);
    let labels = labelled(&inputs[1], maps.classes)?;
    let total: f64 = labels.clone().map(|(site, _)| f64::from(weight(site))).sum();
    let factor = if total == 0.0 { 0.0 } else { total.recip() as f32 };
    Ok(labels.map(move |(site, label)| (site, label, factor * weight(site))))
}

struct Forward;

impl Signature for Forward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        class_maps(inputs)?;
        outputs.set_like(0, &inputs[0]);
        outputs.set(1, DType::F32, &[]);
        Ok(())
    }
}

fn forward(_: &Forward, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let maps = class_maps(inputs)?;
    let shares = shares(inputs, maps)?;
    let p = outputs[0].data_mut::<f32>()?;
    maps.softmax(inputs[0].data()?, p);
    let mut loss = 0.0;
    for (site, label, share) in shares {
        loss -= f64::from(share * p[maps.position(site, label)].max(Labels::MIN_PROBABILITY).ln());
    }
    outputs[1].data_mut::<f32>()?[0] = loss as f32;
    Ok(())
}

struct Backward {
    scale: f32,
}

impl Signature for Backward {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let (forward, results) = inputs.split_at(inputs.len() - 2);
        class_maps(forward)?;
        results[0].expect_like(&forward[0])?;
        expect_elements(&results[1], DType::F32, 1)?;
        outputs.set_like(0, &forward[0]);
        Ok(())
    }
}

fn backward(keys: &Backward, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (forward, results) = inputs.split_at(inputs.len() - 2);
    let maps = class_maps(forward)?;
    let shares = shares(forward, maps)?;
    let p = results[0].data::<f32>()?;
    let factor = keys.scale * number(&results[1])?;
    let dx = outputs[0].data_mut::<f32>()?;
    dx.fill(0.0);
    for (site, label, share) in shares {
        maps.cross_entropy_gradient(p, site, label, factor * share, dx);
    }
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let inputs = [
        cases::distinct(&[2, 3, 1, 2]),
        cases::tensor(&[2, 1, 2], &[0, 2, -1, 1]),
        cases::tensor(&[2, 1, 2], &[1.0f32, 2.0, 3.0, 0.5]),
    ];
    let case = |(count, weights): (usize, [f64; 3])| {
        cases::several("SpatialSoftmaxWithLoss", &inputs[..count], move |inputs| {
            let p = cases::grouped_softmax(&inputs[0], 3);
            let right = [p[[0, 0, 0, 0]], p[[0, 2, 0, 1]], p[[1, 1, 0, 1]]];
            let total: f64 = right.iter().zip(weights).map(|(p, weight)| -weight * p.ln()).sum();
            [p, cases::number(total / weights.iter().sum::<f64>())]
        })
    };
    [(2, [1.0; 3]), (3, [1.0, 2.0, 0.5])].map(case).into()
});
