//! Spreading the gradient of each result over its group.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::parallel_chunks;
use doppio_signatures::movement::Axis;
use doppio_signatures::reduction::{Grouping, ReduceGradient, Reducer};
use doppio_tensor::with_dtype;

use super::{Number, TASK_ELEMENTS, checked_lengths};

/// A Euclidean norm below this has no direction, and passes its gradient on unchanged.
const ZERO_NORM: f64 = 1e-12;

register_function!(ReduceGradient, Cpu, reduce_gradient);

/// `x` and `y` are empty where the reducer's slope does not depend on them.
struct Operands<'a, T> {
    reducer: Reducer,
    mean: bool,
    dy: &'a [T],
    x: &'a [T],
    y: &'a [T],
}

fn reduce_gradient(
    how: &ReduceGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    if outputs[0].is_empty() {
        return Ok(());
    }
    let (reducer, mean) = (how.forward.reducer, how.forward.mean);
    let grouping = how.forward.grouping(&[inputs[how.x]])?;
    let lengths = checked_lengths(how.lengths(inputs), grouping.reduced().count())?;
    with_dtype!(outputs[0].dtype(), T in [f32, f64, i32, i64] => {
        let read = |input: Option<usize>| match input {
            Some(input) if reducer != Reducer::Sum => inputs[input].data::<T>(),
            _ => Ok(&[][..]),
        };
        let (dy, x, y) = (inputs[how.dy].data()?, read(Some(how.x))?, read(how.y)?);
        let (operands, dx) = (Operands { reducer, mean, dy, x, y }, outputs[0].data_mut()?);
        match lengths {
            Some(lengths) => operands.spread_over_prefixes(&grouping, lengths, dx),
            None => operands.spread(&grouping, dx),
        }
        Ok(())
    })
}

impl<T: Number> Operands<'_, T> {
    /// The gradient of one element of `x`, which is among the `count` that make `result`.
    #[inline]
    fn gradient(&self, element: usize, result: usize, count: usize) -> T {
        let dy = self.dy[result].divided(if self.mean { count } else { 1 });
        let (x, y, zero) = (|| self.x[element], || self.y[result], T::default());
        match self.reducer {
            Reducer::Sum => dy,
            Reducer::Magnitudes => dy.times(f64::from(i8::from(x() > zero) - i8::from(x() < zero))),
            Reducer::Squares => dy.times(2.0 * x().to_f64()),
            Reducer::Euclidean if y().to_f64() < ZERO_NORM => dy,
            Reducer::Euclidean => dy.times(x().to_f64() / y().to_f64()),
            Reducer::Max | Reducer::Min if x() == y() => dy,
            Reducer::Max | Reducer::Min => zero,
        }
    }

    fn spread(&self, grouping: &Grouping, dx: &mut [T]) {
        let (mut results, count) = (grouping.broadcast(), dx.len() / self.dy.len());
        let Axis { len, stride } = results.pop();
        parallel_chunks(dx, len, TASK_ELEMENTS / len, |first, dx| {
            let rows = (first..).zip(dx.chunks_exact_mut(len)).zip(results.positions(first));
            for ((row, dx), result) in rows {
                match (self.reducer, stride) {
                    (Reducer::Sum, 0) => dx.fill(self.gradient(0, result, count)),
                    (Reducer::Sum, _) => {
                        let count = if self.mean { count } else { 1 };
                        let pairs = dx.iter_mut().zip(&self.dy[result..]);
                        pairs.for_each(|(dx, dy)| *dx = dy.divided(count));
                    }
                    _ => {
                        for (column, dx) in dx.iter_mut().enumerate() {
                            *dx =
                                self.gradient(row * len + column, result + column * stride, count);
                        }
                    }
                }
            }
        });
    }

    fn spread_over_prefixes(&self, grouping: &Grouping, lengths: &[i32], dx: &mut [T]) {
        let (kept, stride) = (grouping.kept(), grouping.reduced().pop().stride);
        dx.fill(T::default());
        for (result, (&len, first)) in lengths.iter().zip(kept.positions(0)).enumerate() {
            for element in (first..).step_by(stride).take(len as usize) {
                dx[element] = self.gradient(element, result, len as usize);
            }
        }
    }
}
