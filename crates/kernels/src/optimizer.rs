//! Steps of the optimizers, each one pass over its arrays.
//!
//! A running average that decays below the normal floats is set to zero. Rounding would otherwise
//! hold it among the subnormal ones for good, and many processors are far slower on those.

use doppio_simd::cache::LINE_FLOATS;
use doppio_simd::{Floats, Simd, Span, dispatch, for_vectors};
use doppio_threads::{min_task_rows, parallel_chunks_of};

use crate::embedding::{Indices, prefetch_row};

/// How many rows ahead a sparse step asks for.
const LOOKAHEAD: usize = 8;

/// How a step follows from the gradient `g`. `w`, `m` and `v` are the [`Arrays`].
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's formula explains its fields")]
pub enum Rule {
    /// `m = momentum m + rate g`; the step is `m`, or with `nesterov` one step further; `w -= step`.
    Momentum { rate: f32, momentum: f32, nesterov: bool },
    /// `g += weight_decay w`; `m = decay m + g²`; `step = rate g / (√m + epsilon)`; `w += step`.
    Adagrad { rate: f32, epsilon: f32, decay: f32, weight_decay: f32 },
    /// `m` and `v` average `g` and `g²`; `step = correction m`, over `√v + epsilon` if `adaptive`;
    /// `w += rate step`.
    Adam { rate: f32, betas: [f32; 2], epsilon: f32, correction: f32, adaptive: bool },
    /// `m` averages `g²`; `step = g √(v + epsilon) / √(m + epsilon)`; `v` averages `step²`;
    /// `w += rate step`.
    Adadelta { rate: f32, epsilon: f32, decay: f32 },
    /// `m` averages `g²`; `step = v = momentum v + rate g / √(m + epsilon)`.
    RmsProp { rate: f32, epsilon: f32, decay: f32, momentum: f32 },
}

/// What a step writes. An array that the rule does not use, or nobody wants, is empty.
#[derive(Debug, Default)]
pub struct Arrays<'a> {
    /// The parameter `w` and the moments `m` and `v`, updated in place.
    pub state: [&'a mut [f32]; 3],
    /// Laid out like the gradient: the step, and Adagrad's effective rate.
    pub reports: [&'a mut [f32]; 2],
}

impl Rule {
    /// Updates every element. Without `gradient`, the step's array holds it.
    pub fn apply(&self, gradient: Option<&[f32]>, arrays: Arrays) {
        let Arrays { state: [w, m, v], reports: [step, rate] } = arrays;
        let min_lines = min_task_rows(2 * LINE_FLOATS);
        parallel_chunks_of(
            [w, m, v, step, rate],
            [LINE_FLOATS; 5],
            min_lines,
            |line, [w, m, v, step, rate]| {
                let gradient = gradient.map(|all| &all[line * LINE_FLOATS..]);
                self.apply_on_this_thread(
                    gradient,
                    Arrays { state: [w, m, v], reports: [step, rate] },
                );
            },
        );
    }

    /// Updates the rows of the state that `indices` number, in order, each with its own row of
    /// the gradient. Panics if an index is out of range.
    pub fn apply_to_rows(
        &self,
        indices: Indices,
        width: usize,
        gradient: Option<&[f32]>,
        mut arrays: Arrays,
    ) {
        for (position, index) in indices.iter().enumerate() {
            if let Some(upcoming) = indices.get(position + LOOKAHEAD) {
                for array in arrays.state.iter().filter(|array| !array.is_empty()) {
                    prefetch_row(array, upcoming, width);
                }
            }
            let rows = Arrays {
                state: arrays.state.each_mut().map(|array| row_of(array, index, width)),
                reports: arrays.reports.each_mut().map(|array| row_of(array, position, width)),
            };
            self.apply_on_this_thread(gradient.map(|all| &all[position * width..]), rows);
        }
    }

    fn apply_on_this_thread(&self, gradient: Option<&[f32]>, arrays: Arrays) {
        let Arrays { state: [w, m, v], reports: [steps, rates] } = arrays;
        dispatch!(|s| self.apply_with(s, gradient, [w, m, v], steps, rates));
    }

    #[inline(always)]
    fn apply_with<S: Simd>(
        &self,
        s: S,
        gradient: Option<&[f32]>,
        [w, m, v]: [&mut [f32]; 3],
        steps: &mut [f32],
        rates: &mut [f32],
    ) {
        match *self {
            Self::Momentum { rate, momentum, nesterov } => for_vectors!(s, m.len(), |at| {
                let scaled_gradient = s.splat(rate) * at.load(gradient.unwrap_or(steps));
                let velocity =
                    store_moment(at, s.splat(momentum).mul_add(at.load(m), scaled_gradient), m);
                let step = if nesterov {
                    s.splat(momentum).mul_add(velocity, scaled_gradient)
                } else {
                    velocity
                };
                report(at, step, steps);
                if !w.is_empty() {
                    at.store(at.load(w) - step, w);
                }
            }),
            Self::Adagrad { rate, epsilon, decay, weight_decay } => {
                for_vectors!(s, m.len(), |at| {
                    let g = s
                        .splat(weight_decay)
                        .mul_add(at.load(w), at.load(gradient.unwrap_or(steps)));
                    let squares = store_moment(at, s.splat(decay).mul_add(at.load(m), g * g), m);
                    let rate = s.splat(rate) / (squares.sqrt() + s.splat(epsilon));
                    at.store(rate.mul_add(g, at.load(w)), w);
                    report(at, rate * g, steps);
                    report(at, rate, rates);
                })
            }
            Self::Adam { rate, betas, epsilon, correction, adaptive } => {
                for_vectors!(s, m.len(), |at| {
                    let g = at.load(gradient.unwrap_or(steps));
                    let mut step = s.splat(correction) * average(at, betas[0], g, m);
                    let squares = average(at, betas[1], g * g, v);
                    if adaptive {
                        step = step / (squares.sqrt() + s.splat(epsilon));
                    }
                    at.store(s.splat(rate).mul_add(step, at.load(w)), w);
                    report(at, step, steps);
                })
            }
            Self::Adadelta { rate, epsilon, decay } => for_vectors!(s, m.len(), |at| {
                let g = at.load(gradient.unwrap_or(steps));
                let epsilon = s.splat(epsilon);
                let step =
                    g * ((at.load(v) + epsilon) / (average(at, decay, g * g, m) + epsilon)).sqrt();
                average(at, decay, step * step, v);
                at.store(s.splat(rate).mul_add(step, at.load(w)), w);
            }),
            Self::RmsProp { rate, epsilon, decay, momentum } => for_vectors!(s, m.len(), |at| {
                let g = at.load(gradient.unwrap_or(steps));
                let scaled_gradient =
                    s.splat(rate) * g / (average(at, decay, g * g, m) + s.splat(epsilon)).sqrt();
                report(
                    at,
                    store_moment(at, s.splat(momentum).mul_add(at.load(v), scaled_gradient), v),
                    steps,
                );
            }),
        }
    }
}

/// Adagrad with one moment for each row, which sums the means of that row's squared gradients.
/// `weight_decay` gives the decay of a row. Panics if an index is out of range.
pub fn row_wise_adagrad(
    [rate, epsilon]: [f32; 2],
    weight_decay: &dyn Fn(usize) -> f32,
    indices: Indices,
    gradient: &[f32],
    [parameter, moments]: [&mut [f32]; 2],
) {
    let width = parameter.len().checked_div(moments.len()).unwrap_or(0);
    for (position, index) in indices.iter().enumerate() {
        if let Some(upcoming) = indices.get(position + LOOKAHEAD) {
            prefetch_row(parameter, upcoming, width);
            prefetch_row(moments, upcoming, 1);
        }
        let w = row_of(parameter, index, width);
        let g = &gradient[position * width..];
        let weight_decay = weight_decay(index);
        dispatch!(|s| {
            let weight_decay = s.splat(weight_decay);
            let mut squares = s.zero();
            for_vectors!(s, width, |at| {
                let g = weight_decay.mul_add(at.load(w), at.load(g));
                squares = g.mul_add(g, squares);
            });
            moments[index] += squares.sum() / width.max(1) as f32;
            let rate = s.splat(rate / (moments[index].sqrt() + epsilon));
            for_vectors!(s, width, |at| {
                at.store(rate.mul_add(weight_decay.mul_add(at.load(w), at.load(g)), at.load(w)), w);
            });
        });
    }
}

fn row_of(array: &mut [f32], index: usize, width: usize) -> &mut [f32] {
    if array.is_empty() { array } else { &mut array[index * width..][..width] }
}

/// Stores and returns a moment, with subnormal values set to zero.
#[inline(always)]
fn store_moment<S: Simd>(at: Span<S>, value: S::F32, moment: &mut [f32]) -> S::F32 {
    let s = value.simd();
    let value = s.select(value.abs().lt(s.splat(f32::MIN_POSITIVE)), s.zero(), value);
    at.store(value, moment);
    value
}

/// Moves a running average towards `value`, and returns it.
#[inline(always)]
fn average<S: Simd>(at: Span<S>, decay: f32, value: S::F32, moment: &mut [f32]) -> S::F32 {
    let s = value.simd();
    store_moment(at, s.splat(decay).mul_add(at.load(moment), s.splat(1.0 - decay) * value), moment)
}

#[inline(always)]
fn report<S: Simd>(at: Span<S>, value: S::F32, to: &mut [f32]) {
    if !to.is_empty() {
        at.store(value, to);
    }
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::for_each_isa;

    use super::*;

    #[test]
    fn an_idle_momentum_reaches_zero_and_moves_the_parameter_by_its_series() {
        for_each_isa(|| {
            let mut w = [0.0; 19];
            let mut m = [1.0; 19];
            for _ in 0..1200 {
                let arrays = Arrays { state: [&mut w, &mut m, &mut []], ..Arrays::default() };
                Rule::Momentum { rate: 1.0, momentum: 0.9, nesterov: false }
                    .apply(Some(&[0.0; 19]), arrays);
            }
            assert_eq!(m, [0.0; 19]);
            doppio_gemm::testing::assert_close(&w, &[-9.0; 19], 1e-4, "the parameter");
        });
    }
}
