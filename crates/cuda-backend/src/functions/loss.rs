//! Losses, and accuracy.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::loss::{
    Accuracy, AveragedLoss, AveragedLossGradient, CrossEntropy, CrossEntropyGradient, Labels,
    SigmoidLoss, SigmoidLossGradient, SoftmaxLoss, SoftmaxLossGradient,
};

use super::reduction::Groups;
use crate::call::Call;
use crate::launch::{Array, Indices, Number, kernel_enum, launch};

register_function!(SoftmaxLoss, Cuda, softmax_loss);
register_function!(SoftmaxLossGradient, Cuda, softmax_loss_gradient);
register_function!(CrossEntropy, Cuda, cross_entropy);
register_function!(CrossEntropyGradient, Cuda, cross_entropy_gradient);
register_function!(SigmoidLoss, Cuda, sigmoid_loss);
register_function!(SigmoidLossGradient, Cuda, sigmoid_loss_gradient);
register_function!(AveragedLoss, Cuda, averaged_loss);
register_function!(AveragedLossGradient, Cuda, averaged_loss_gradient);
register_function!(Accuracy, Cuda, accuracy);

/// The second input, as either classes or targets. Gradients take it unchecked, which spares a
/// wait: they only compare classes, and the forward call has checked them.
fn labels(gpu: &Call, kind: Labels, inputs: &[BufferArg]) -> (Indices, Array) {
    match kind {
        Labels::Classes => (gpu.integers(inputs, 1), Array::NONE),
        Labels::Probabilities => (Indices::default(), gpu.inputs[1]),
    }
}

fn checked_labels(
    gpu: &Call,
    kind: Labels,
    inputs: &[BufferArg],
    classes: usize,
) -> Result<(Indices, Array)> {
    if kind == Labels::Classes {
        gpu.indices_below(inputs, 1, classes, "classes")?;
    }
    Ok(labels(gpu, kind, inputs))
}

/// The sum of the rows' weights, which is absent if they are.
fn total(gpu: &Call, weights: Array) -> Result<Array> {
    if weights.len() == 0 {
        return Ok(Array::NONE);
    }
    let total = gpu.scratch_floats(1)?;
    Groups::whole(weights.len()).sum(gpu, Number::F32, weights, total).map(|()| total)
}

fn softmax_loss(how: &SoftmaxLoss, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (gpu, [rows, columns]) = (Call::new(inputs, outputs)?, how.softmax.matrix(&inputs[0])?);
    let ([x, _, weights], [p, loss]) = gpu.arrays();
    let (classes, targets) = checked_labels(&gpu, how.labels, inputs, columns)?;
    if targets.len() > 0 {
        let found = gpu.report(
            |report| launch!(gpu, find_improper_row, rows: rows, targets, columns, report),
        )?;
        if found > 0 {
            return Err(
                inputs[1].error(anyhow!("row {} is not probabilities that add up to 1", found - 1))
            );
        }
    }
    let losses = gpu.scratch_floats(rows)?;
    launch!(gpu, softmax, rows: rows, x, columns, p)?;
    launch!(gpu, cross_entropy, rows: rows, p, x, columns, classes, targets, weights, losses)?;
    launch!(gpu, mean_loss, rows: 1, losses, total(&gpu, weights)?, rows, how.average_by_rows, how.scale, loss)
}

fn softmax_loss_gradient(
    SoftmaxLossGradient(how): &SoftmaxLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, [_, columns]) = (Call::new(inputs, outputs)?, how.softmax.matrix(&inputs[0])?);
    let (p, dloss, dx) =
        (gpu.inputs[inputs.len() - 2], gpu.inputs[inputs.len() - 1], gpu.outputs[0]);
    let weights = if inputs.len() == 5 { gpu.inputs[2] } else { Array::NONE };
    let ((classes, targets), total) = (labels(&gpu, how.labels, inputs), total(&gpu, weights)?);
    launch!(gpu, softmax_loss_gradient, items: dx.len(), p, columns, classes, targets, weights, total,
        how.average_by_rows, how.scale, dloss, dx)
}

fn cross_entropy(
    how: &CrossEntropy,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, [rows, columns]) = (Call::new(inputs, outputs)?, CrossEntropy::matrix(&inputs[0]));
    let (([p], [y]), (classes, targets)) =
        (gpu.arrays(), checked_labels(&gpu, how.0, inputs, columns)?);
    launch!(gpu, cross_entropy, rows: rows, p, Array::NONE, columns, classes, targets, Array::NONE, y)
}

fn cross_entropy_gradient(
    CrossEntropyGradient(how): &CrossEntropyGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (gpu, [_, columns]) = (Call::new(inputs, outputs)?, CrossEntropy::matrix(&inputs[0]));
    let (([p, _, dy], [dp]), (classes, targets)) = (gpu.arrays(), labels(&gpu, how.0, inputs));
    launch!(gpu, cross_entropy_gradient, items: dp.len(), p, columns, classes, targets, dy, dp)
}

kernel_enum!(SigmoidKind: Plain, LogD, Unjoined);

fn kind(loss: SigmoidLoss) -> SigmoidKind {
    match loss {
        SigmoidLoss::Plain => SigmoidKind::Plain,
        SigmoidLoss::LogD => SigmoidKind::LogD,
        SigmoidLoss::Unjoined => SigmoidKind::Unjoined,
    }
}

fn sigmoid_loss(
    &loss: &SigmoidLoss,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([logits, targets], [y]) = gpu.arrays();
    launch!(gpu, sigmoid_loss, rows: y.len(), kind(loss), logits, targets, logits.len() / y.len().max(1), y)
}

fn sigmoid_loss_gradient(
    how: &SigmoidLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([dy, logits, targets], [dx]) = gpu.arrays();
    let columns = dx.len() / dy.len().max(1);
    launch!(gpu, sigmoid_loss_gradient, items: dx.len(), kind(how.0), dy, logits, targets, columns, dx)
}

fn averaged_loss(_: &AveragedLoss, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x], [y]) = gpu.arrays();
    Groups::whole(x.len()).mean(&gpu, x, y)
}

fn averaged_loss_gradient(
    _: &AveragedLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([_, dy], [dx]) = gpu.arrays();
    launch!(gpu, fill, items: dx.len(), dy, 1.0 / dx.len() as f32, dx)
}

fn accuracy(how: &Accuracy, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (gpu, [rows, columns]) = (Call::new(inputs, outputs)?, inputs[0].dims()?);
    let (([scores], [y]), hits) = (gpu.arrays(), gpu.scratch_floats(rows)?);
    if rows == 0 {
        return launch!(gpu, fill, items: 1, Array::NONE, f32::NAN, y);
    }
    let classes = gpu.indices_below(inputs, 1, columns, "classes")?;
    launch!(gpu, hits, rows: rows, scores, columns, classes, how.top_k.min(columns), hits)?;
    Groups::whole(rows).mean(&gpu, hits, y)
}
