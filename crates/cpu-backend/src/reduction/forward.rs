//! Folding groups of elements into results.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::reduce::{Fold, Lines, Total};
use doppio_kernels::threads::parallel_chunks;
use doppio_signatures::reduction::{Grouping, Reduce, Reducer};
use doppio_tensor::with_dtype;

use super::{Number, TASK_ELEMENTS, checked_lengths};

/// How many results are worked on at once; their totals stay in the first-level cache.
const BATCH: usize = 512;
/// Threads get whole cache lines of neighbouring columns.
const GRAIN: usize = 16;

register_function!(Reduce, Cpu, reduce);

fn reduce(how: &Reduce, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let grouping = how.grouping(inputs)?;
    with_dtype!(inputs[0].dtype(), T in [f32, f64, i32, i64] => {
        let (x, y) = (inputs[0].data::<T>()?, outputs[0].data_mut::<T>()?);
        if x.is_empty() {
            y.fill(of_nothing(how));
        } else if let Some(lengths) = checked_lengths(how.lengths(inputs), x.len() / y.len())? {
            reduce_prefixes(how, &grouping, lengths, x, y);
        } else {
            reduce_groups(how, &grouping, x, y);
        }
        Ok(())
    })
}

fn of_nothing<T: Number>(how: &Reduce) -> T {
    match how.reducer {
        Reducer::Max if !how.is_ragged() => T::LOWEST,
        Reducer::Min => T::HIGHEST,
        _ => T::default(),
    }
}

fn fold_of(how: &Reduce) -> Fold {
    match how.reducer {
        Reducer::Sum => Fold::Sum,
        Reducer::Magnitudes => Fold::Magnitudes,
        Reducer::Squares | Reducer::Euclidean => Fold::Squares,
        Reducer::Max => Fold::Max,
        Reducer::Min => Fold::Min,
    }
}

fn finish<T: Number>(how: &Reduce, total: T::Total, count: usize) -> T {
    T::finish(total, if how.mean { count } else { 1 }, how.reducer == Reducer::Euclidean)
}

fn reduce_groups<T: Number>(how: &Reduce, grouping: &Grouping, x: &[T], y: &mut [T]) {
    let (mut kept, mut reduced) = (grouping.kept(), grouping.reduced());
    let (across, along) = (kept.pop(), reduced.pop());
    let lines = Lines { len: along.len, along: along.stride, across: across.stride };
    let (fold, count) = (fold_of(how), x.len() / y.len());
    let grain = if across.stride == 1 { GRAIN } else { 1 };
    parallel_chunks(y, grain, TASK_ELEMENTS / grain / count, |first, mut y| {
        let mut totals = [T::Total::start(fold); BATCH];
        let mut column = first * grain % across.len;
        for row in kept.positions(first * grain / across.len) {
            let (results, rest) = y.split_at_mut(y.len().min(across.len - column));
            for (batch, results) in results.chunks_mut(BATCH).enumerate() {
                let x = &x[row + (column + batch * BATCH) * across.stride..];
                let totals = &mut totals[..results.len()];
                reduced.positions(0).for_each(|at| T::fold(fold, &x[at..], lines, totals));
                for (result, total) in results.iter_mut().zip(totals) {
                    *result = finish(how, std::mem::replace(total, T::Total::start(fold)), count);
                }
            }
            (y, column) = (rest, 0);
            if y.is_empty() {
                break;
            }
        }
    });
}

fn reduce_prefixes<T: Number>(
    how: &Reduce,
    grouping: &Grouping,
    lengths: &[i32],
    x: &[T],
    y: &mut [T],
) {
    let (kept, along, fold) = (grouping.kept(), grouping.reduced().pop().stride, fold_of(how));
    for ((result, &len), at) in y.iter_mut().zip(lengths).zip(kept.positions(0)) {
        let (mut total, len) = ([T::Total::start(fold)], len as usize);
        T::fold(fold, &x[at..], Lines { len, along, across: 0 }, &mut total);
        *result = if len == 0 { of_nothing(how) } else { finish(how, total[0], len) };
    }
}
