//! Attention, as two batches of matrix products around a kernel that masks and normalises.
//!
//! Each product is of one head of keys with the queries of all the heads that share it. Operands
//! whose heads lie side by side, or that broadcast, are first copied to `[batch, heads, length,
//! width]`. The scores are stored, for a bounded number of heads at a time.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::attention::{self, Attention, Heads, Sizes};
use doppio_signatures::movement::Axis;
use doppio_tensor::{DType, element_count};

use super::movement::copy_strided;
use crate::array::Array;
use crate::blas::Gemm;
use crate::call::Call;
use crate::generated::enums::{Guard, Stage};
use crate::generated::kernels;
use crate::parameters::{Visibility, Walk};

register_function!(Attention, Cuda, attend);

/// As many heads are scored at once as fit in this many floats.
const SCORE_FLOATS: usize = 1 << 26;

fn attend(how: &Attention, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let sizes @ Sizes { q, k, v, y, .. } = how.sizes(inputs)?;
    let ([queries, keys, values, _, _, _, sinks], [results, reported]) = gpu.arrays();
    if k.length == 0 || (results.len() == 0 && reported.len() == 0) {
        return gpu.zero(results);
    }
    let visibility = visibility(&gpu, how, inputs, sizes)?;
    let shared_heads = if k.count == v.count { k.count } else { y.count };
    let queries = apart(&gpu, queries, q, [y.batch, y.count, y.length])?;
    let keys = apart(&gpu, keys, k, [y.batch, shared_heads, k.length])?;
    let values = apart(&gpu, values, v, [y.batch, shared_heads, k.length])?;
    let attended = if is_apart(y) { results } else { gpu.scratch_floats(results.len())? };

    let products = y.batch * shared_heads;
    let rows = y.count / shared_heads * y.length;
    let each = element_count(&[rows, k.length])?;
    let most = (SCORE_FLOATS / each).clamp(1, products);
    let scores = gpu.scratch_floats(most * each)?;
    let scale = how.scale_for(q.width);
    for first in (0..products).step_by(most) {
        let count = most.min(products - first);
        let [queries, keys, values, attended] = [queries, keys, values, attended]
            .map(|all| all.floats(all.len() / products * first, all.len() / products * count));
        let stacked = |sizes, transposed| Gemm::new(sizes, transposed).stacked(count, [true; 2]);
        stacked([rows, q.width, k.length], [false, true]).run(&gpu, queries, keys, scores)?;
        kernels::attention_weights(
            &gpu,
            count * rows,
            first * rows,
            k.length,
            scale,
            how.softcap,
            visibility,
            sinks,
            guard(how.guard),
            stage(how.scores),
            reported,
            scores,
        )?;
        stacked([rows, k.length, v.width], [false; 2]).run(&gpu, scores, values, attended)?;
    }
    if is_apart(y) {
        return Ok(());
    }
    let in_results = walk(y, [y.batch, y.count, y.length])?;
    copy_strided(&gpu, DType::F32, results.len(), (attended, Walk::DENSE), (results, in_results))
}

fn is_apart(operand: Heads) -> bool {
    !operand.side_by_side || operand.count == 1 || operand.length == 1
}

/// Walks an operand as so many samples, heads and positions, repeating what it has fewer of.
fn walk(operand: Heads, [batch, heads, length]: [usize; 3]) -> Result<Walk> {
    let step = |own: usize, stride: usize| if own == 1 { 0 } else { stride };
    let axes = [
        (batch, step(operand.batch, operand.start(1, 0, 0))),
        (operand.count, operand.start(0, 1, 0)),
        (heads / operand.count, 0),
        (length, step(operand.length, operand.stride())),
        (operand.width, 1),
    ];
    Walk::over(0, axes)
}

/// An operand with its heads apart, and with so many samples, heads and positions.
fn apart(gpu: &Call, array: Array, operand: Heads, sizes: [usize; 3]) -> Result<Array> {
    if is_apart(operand) && sizes == [operand.batch, operand.count, operand.length] {
        return Ok(array);
    }
    let [batch, heads, length] = sizes;
    let copy = gpu.scratch(&[batch, heads, length, operand.width, size_of::<f32>()])?;
    copy_strided(gpu, DType::F32, copy.len(), (array, walk(operand, sizes)?), (copy, Walk::DENSE))?;
    Ok(copy)
}

fn visibility(
    gpu: &Call,
    how: &Attention,
    inputs: &[BufferArg],
    Sizes { k, y, mask: mask_shape, .. }: Sizes,
) -> Result<Visibility> {
    let ([_, _, _, mask, offsets, lengths], []) = gpu.arrays();
    let given = how.mask(inputs);
    let [.., mask_keys] = mask_shape;
    let mut end = mask_keys;
    if let Some(given) = given.filter(|_| how.broadcasts) {
        let mut first_length = i64::MAX.to_ne_bytes();
        if let Some(lengths) = Attention::optional(inputs, Attention::LENGTHS) {
            lengths.device_buffer()?.download(0, &mut first_length)?;
        }
        end = usize::try_from(i64::from_ne_bytes(first_length)).unwrap_or(usize::MAX).min(k.length);
        if ![1, end].contains(&mask_keys) {
            return Err(given.mismatch(format_args!("a mask for {end} keys")));
        }
    }
    let step = |axis: Axis| if axis.len == 1 { 0 } else { axis.stride };
    let steps = Axis::of(&mask_shape).into_iter().map(step);
    // Wider windows see every key too, and would overflow.
    let side = |keys: Option<i64>| keys.map_or(-1, |keys| keys.min(1 << 62));
    Ok(Visibility {
        heads: y.count,
        queries: y.length,
        window: [how.before, how.after].map(side),
        offsets,
        lengths,
        end,
        mask,
        mask_rows: Walk::over(0, [y.batch, y.count, y.length].into_iter().zip(steps))?,
        mask_step: usize::from(mask_keys > 1),
        mask_has_flags: given.is_some_and(|mask| mask.dtype() == DType::Bool),
    })
}

fn guard(guard: attention::Guard) -> Guard {
    match guard {
        attention::Guard::None => Guard::None,
        attention::Guard::Blind => Guard::Blind,
        attention::Guard::Nan => Guard::Nan,
    }
}

fn stage(stage: attention::Stage) -> Stage {
    match stage {
        attention::Stage::Scaled => Stage::Scaled,
        attention::Stage::Capped => Stage::Capped,
        attention::Stage::Masked => Stage::Masked,
        attention::Stage::Weights => Stage::Weights,
    }
}
