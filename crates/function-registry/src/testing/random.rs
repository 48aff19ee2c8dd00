//! Seeded inputs. Successive calls on a thread differ, but every run of a test repeats.

use std::cell::RefCell;

use doppio_tensor::{Element, Tensor};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

thread_local! {
    static GENERATOR: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(0));
}

/// Makes this thread repeat its inputs from the start.
pub(super) fn restart() {
    GENERATOR.set(SmallRng::seed_from_u64(0));
}

pub(super) fn generate<T: Element>(
    shape: &[usize],
    mut element: impl FnMut(&mut SmallRng) -> T,
) -> Tensor {
    let values: Vec<_> = GENERATOR
        .with_borrow_mut(|rng| (0..shape.iter().product()).map(|_| element(rng)).collect());
    Tensor::from_slice(shape, &values).expect("test tensors are small")
}

/// Floats between -1 and 1.
pub fn uniform(shape: &[usize]) -> Tensor {
    uniform_in(shape, -1.0, 1.0)
}

/// Floats between `low` and `high`.
pub fn uniform_in(shape: &[usize], low: f32, high: f32) -> Tensor {
    generate(shape, |rng| rng.random_range(low..high))
}

/// Integers from 0 up to, but not including, `end`.
pub fn integers<T: Element + From<i32>>(shape: &[usize], end: i32) -> Tensor {
    generate(shape, |rng| T::from(rng.random_range(0..end)))
}

/// Shuffled odd multiples of 1/32 around zero. They keep clear of each other and of round numbers,
/// so that finite differences do not step over the kink of a maximum or a threshold.
pub fn distinct(shape: &[usize]) -> Tensor {
    let len = shape.iter().product::<usize>();
    let mut values: Vec<_> =
        (0..len).map(|index| (index as f32 - (len / 2) as f32 + 0.5) / 16.0).collect();
    GENERATOR.with_borrow_mut(|rng| values.shuffle(rng));
    Tensor::from_slice(shape, &values).expect("test tensors are small")
}
