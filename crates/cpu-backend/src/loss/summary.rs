//! One number for a whole batch.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::loss::{Accuracy, AveragedLoss, AveragedLossGradient};

use crate::arguments::indices_below;

register_function!(AveragedLoss, Cpu, averaged_loss);
register_function!(AveragedLossGradient, Cpu, averaged_loss_gradient);
register_function!(Accuracy, Cpu, accuracy);

fn averaged_loss(_: &AveragedLoss, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let sum: f64 = inputs[0].data::<f32>()?.iter().copied().map(f64::from).sum();
    outputs[0].data_mut()?[0] = (sum / inputs[0].len().max(1) as f64) as f32;
    Ok(())
}

fn averaged_loss_gradient(
    _: &AveragedLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    outputs[0].data_mut()?.fill(inputs[1].data::<f32>()?[0] / inputs[0].len() as f32);
    Ok(())
}

fn accuracy(
    &Accuracy { top_k }: &Accuracy,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [rows, classes] = inputs[0].dims()?;
    let scores = inputs[0].data::<f32>()?;
    let labels = indices_below(&inputs[1], classes, "classes")?;
    let is_right = |&(label, scores): &(usize, &[f32])| {
        let earlier = &scores[..label];
        let later = &scores[label..];
        let own = scores[label];
        let ahead = earlier.iter().filter(|&&score| score >= own).count()
            + later.iter().filter(|&&score| score > own).count();
        ahead < top_k && !own.is_nan()
    };
    let right = labels.iter().zip(scores.chunks_exact(classes.max(1))).filter(is_right).count();
    outputs[0].data_mut()?[0] = right as f32 / rows as f32;
    Ok(())
}
