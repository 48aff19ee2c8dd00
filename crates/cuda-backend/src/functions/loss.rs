//! Losses, and accuracy.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::loss::{
    Accuracy, AveragedLoss, AveragedLossGradient, CrossEntropy, CrossEntropyGradient, Labels,
    SigmoidLoss, SigmoidLossGradient, SoftmaxLoss, SoftmaxLossGradient,
};

use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::{Number, SigmoidLoss as SigmoidKind};
use crate::generated::kernels;
use crate::parameters::{Groups, Indices};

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
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = how.softmax.matrix(&inputs[0])?;
    let ([x, _, weights], [p, loss]) = gpu.arrays();
    let (classes, targets) = checked_labels(&gpu, how.labels, inputs, columns)?;
    if targets.len() > 0 {
        let found =
            gpu.report(|report| kernels::find_improper_row(&gpu, rows, targets, columns, report))?;
        if found > 0 {
            return Err(
                inputs[1].error(anyhow!("row {} is not probabilities that add up to 1", found - 1))
            );
        }
    }
    let losses = gpu.scratch_floats(rows)?;
    kernels::softmax(&gpu, rows, x, columns, p)?;
    kernels::cross_entropy(&gpu, rows, p, x, columns, classes, targets, weights, losses)?;
    let total_weight = total(&gpu, weights)?;
    kernels::mean_loss(&gpu, 1, losses, total_weight, rows, how.average_by_rows, how.scale, loss)
}

fn softmax_loss_gradient(
    SoftmaxLossGradient(how): &SoftmaxLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [_, columns] = how.softmax.matrix(&inputs[0])?;
    let p = gpu.inputs[inputs.len() - 2];
    let dloss = gpu.inputs[inputs.len() - 1];
    let dx = gpu.outputs[0];
    let weights = if inputs.len() == 5 { gpu.inputs[2] } else { Array::NONE };
    let (classes, targets) = labels(&gpu, how.labels, inputs);
    let total = total(&gpu, weights)?;
    kernels::softmax_loss_gradient(
        &gpu,
        dx.len(),
        p,
        columns,
        classes,
        targets,
        weights,
        total,
        how.average_by_rows,
        how.scale,
        dloss,
        dx,
    )
}

fn cross_entropy(
    how: &CrossEntropy,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = CrossEntropy::matrix(&inputs[0]);
    let ([p], [y]) = gpu.arrays();
    let (classes, targets) = checked_labels(&gpu, how.0, inputs, columns)?;
    kernels::cross_entropy(&gpu, rows, p, Array::NONE, columns, classes, targets, Array::NONE, y)
}

fn cross_entropy_gradient(
    CrossEntropyGradient(how): &CrossEntropyGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [_, columns] = CrossEntropy::matrix(&inputs[0]);
    let ([p, _, dy], [dp]) = gpu.arrays();
    let (classes, targets) = labels(&gpu, how.0, inputs);
    kernels::cross_entropy_gradient(&gpu, dp.len(), p, columns, classes, targets, dy, dp)
}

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
    let columns = logits.len() / y.len().max(1);
    kernels::sigmoid_loss(&gpu, y.len(), kind(loss), logits, targets, columns, y)
}

fn sigmoid_loss_gradient(
    how: &SigmoidLossGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([dy, logits, targets], [dx]) = gpu.arrays();
    let columns = dx.len() / dy.len().max(1);
    kernels::sigmoid_loss_gradient(&gpu, dx.len(), kind(how.0), dy, logits, targets, columns, dx)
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
    kernels::fill(&gpu, dx.len(), dy, 1.0 / dx.len() as f32, dx)
}

fn accuracy(how: &Accuracy, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [rows, columns] = inputs[0].dims()?;
    let ([scores], [y]) = gpu.arrays();
    let hits = gpu.scratch_floats(rows)?;
    if rows == 0 {
        return kernels::fill(&gpu, 1, Array::NONE, f32::NAN, y);
    }
    let classes = gpu.indices_below(inputs, 1, columns, "classes")?;
    kernels::hits(&gpu, rows, scores, columns, classes, how.top_k.min(columns), hits)?;
    Groups::whole(rows).mean(&gpu, hits, y)
}
