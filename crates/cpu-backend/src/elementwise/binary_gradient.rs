//! Gradients of functions that broadcast, which sum over the repetitions.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, register_function};
use doppio_kernels::elementwise as kernels;
use doppio_kernels::elementwise::Operand::{Output, Scalar, Slice};
use doppio_signatures::elementwise::{BinaryGradient, BinaryOp, Layout, SumReduceLike};
use doppio_tensor::{Tensor, with_dtype};

use super::binary::check_divisor;
use super::loops::{LIGHT, map, map_broadcast};
use super::number::{Number, sum};

register_function!(BinaryGradient, Cpu, Backward::default());
register_function!(SumReduceLike, Cpu, sum_reduce_like);

const A: usize = 0;
const B: usize = 1;

#[derive(Default)]
struct Backward {
    /// The gradient of an operand that repeats, before it is summed.
    terms: Tensor,
}

impl Function<BinaryGradient> for Backward {
    fn calc(
        &mut self,
        signature: &BinaryGradient,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let operands @ [dy, a, b, _] = signature.operands(inputs);
        let [da, db] = outputs.get_disjoint_mut([A, B])?;
        let layout = &signature.0.broadcast.layout(a, b)?;
        if signature.0.op == BinaryOp::PRelu {
            return self.prelu(
                layout,
                [dy.data()?, a.data()?, b.data()?],
                [da.data_mut()?, db.data_mut()?],
            );
        }
        with_dtype!(dy.dtype(), T in [f32, f64, i32, i64] => {
            self.arithmetic::<T>(signature.0.op, layout, operands, [da.data_mut()?, db.data_mut()?])
        })
    }
}

impl Backward {
    fn arithmetic<T: Number>(
        &mut self,
        op: BinaryOp,
        layout: &Layout,
        [dy, a, b_input, y]: [&BufferArg; 4],
        [da, db]: [&mut [T]; 2],
    ) -> Result<()> {
        let (dy, a, b) = (dy.data::<T>()?, a.data()?, b_input.data()?);
        let with_b = |whole, terms: &mut [T], kernel| {
            map_broadcast(&layout.with_whole(A), [whole, Slice(b)], terms, LIGHT, kernel);
        };
        match op {
            BinaryOp::Mul => {
                self.sum_terms(layout, A, da, |terms| with_b(Slice(dy), terms, T::MUL))?;
                self.sum_terms(layout, B, db, |terms| {
                    map_broadcast(
                        &layout.with_whole(B),
                        [Slice(a), Slice(dy)],
                        terms,
                        LIGHT,
                        T::MUL,
                    );
                })?;
            }
            BinaryOp::Div => {
                check_divisor(b_input, dy)?;
                let y = y.data()?;
                self.sum_terms(layout, A, da, |terms| with_b(Slice(dy), terms, T::DIV))?;
                self.sum_terms(layout, B, db, |terms| {
                    map(&[Slice(y), Slice(dy)], terms, LIGHT, T::MUL);
                    with_b(Output, terms, T::DIV);
                })?;
            }
            _ => {
                sum_repeats(layout, A, dy, da);
                sum_repeats(layout, B, dy, db);
            }
        }
        if matches!(op, BinaryOp::Sub | BinaryOp::Div) {
            map(&[Output, Scalar(T::MINUS_ONE)], db, LIGHT, T::MUL);
        }
        Ok(())
    }

    fn prelu(
        &mut self,
        layout: &Layout,
        [dy, x, slopes]: [&[f32]; 3],
        [dx, dslopes]: [&mut [f32]; 2],
    ) -> Result<()> {
        map_broadcast(layout, [Slice(x), Slice(slopes)], dx, LIGHT, kernels::prelu_derivative);
        map(&[Output, Slice(dy)], dx, LIGHT, f32::MUL);
        self.sum_terms(layout, B, dslopes, |terms| {
            map(&[Slice(x), Slice(dy)], terms, LIGHT, kernels::prelu_slope_gradient);
        })
    }

    /// Has `compute` give a term for each element of the result, and sums them to operand `side`.
    fn sum_terms<T: Number>(
        &mut self,
        layout: &Layout,
        side: usize,
        sums: &mut [T],
        compute: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        let len = layout.dims.iter().product();
        if sums.len() == len {
            compute(sums);
        } else {
            let terms = self.terms.resized(&[len])?;
            compute(terms);
            sum_repeats(layout, side, terms, sums);
        }
        Ok(())
    }
}

fn sum_reduce_like(
    signature: &SumReduceLike,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let layout = signature.0.layout(&inputs[A], &inputs[B])?;
    with_dtype!(inputs[A].dtype(), T in [f32, f64] => {
        sum_repeats::<T>(&layout, B, inputs[A].data()?, outputs[0].data_mut()?);
        Ok(())
    })
}

/// Sums the `terms` of all the result's elements that use one element of operand `side`.
fn sum_repeats<T: Number>(layout: &Layout, side: usize, terms: &[T], sums: &mut [T]) {
    if sums.len() == terms.len() {
        return sums.copy_from_slice(terms);
    }
    sums.fill(T::default());
    let repeats = layout.repeats_in_run(side);
    layout.for_each_run(0..terms.len(), |run, at| {
        let (terms, sums) = (&terms[run], &mut sums[at[side]..]);
        if repeats {
            sums[0] = sums[0].plus(sum(terms));
        } else {
            T::ADD(&[Output, Slice(terms)], &mut sums[..terms.len()]);
        }
    });
}
