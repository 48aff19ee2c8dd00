//! The two poolings that are fastest on whole planes: global ones, and the maximum of each four.

use crate::pool::Reduction;
use crate::simd::{Floats, Simd};

/// Reduces each plane of `x` to one element of `y`.
#[inline(always)]
pub(super) fn reduce<S: Simd>(s: S, reduction: Reduction, x: &[f32], y: &mut [f32]) {
    for (plane, y) in x.chunks_exact(x.len() / y.len()).zip(y) {
        let is_max = reduction == Reduction::Max;
        let neutral = if is_max { f32::MIN } else { 0.0 };
        let mut total = s.splat(neutral);
        for values in plane.chunks(S::LANES) {
            let values = s.load_or(values, neutral);
            total = if is_max { values.max(total) } else { values + total };
        }
        *y = if is_max { total.max_lane() } else { total.sum() / plane.len() as f32 };
    }
}

/// The gradient of [`reduce`].
#[inline(always)]
pub(super) fn spread(reduction: Reduction, [x, y, dy]: [&[f32]; 3], dx: &mut [f32]) {
    let len = x.len() / y.len();
    for (plane, (x, dx)) in x.chunks_exact(len).zip(dx.chunks_exact_mut(len)).enumerate() {
        let (y, dy) = (y[plane], dy[plane]);
        if reduction == Reduction::Max {
            for (dx, &x) in dx.iter_mut().zip(x) {
                *dx = if x == y { dy } else { 0.0 };
            }
        } else {
            dx.fill(dy / len as f32);
        }
    }
}

/// Outputs that are computed together. Lines are often short, so this is less than a vector.
const GROUP: usize = 4;

/// Takes the maximum of each square of four, in planes of `height` by `width`.
#[inline(always)]
pub(super) fn halve([height, width]: [usize; 2], x: &[f32], y: &mut [f32]) {
    let mut lines = y.chunks_exact_mut(width / 2);
    for plane in x.chunks_exact(height * width) {
        for (pair, y) in (0..height / 2).zip(&mut lines) {
            let (top, bottom) = plane[2 * pair * width..].split_at(width);
            let mut done = 0;
            while done + GROUP <= y.len() {
                halve_group::<GROUP>(&top[2 * done..], &bottom[2 * done..], &mut y[done..]);
                done += GROUP;
            }
            for done in done..y.len() {
                halve_group::<1>(&top[2 * done..], &bottom[2 * done..], &mut y[done..]);
            }
        }
    }
}

#[inline(always)]
fn halve_group<const N: usize>(top: &[f32], bottom: &[f32], y: &mut [f32]) {
    let (top, bottom) = (&top[..2 * N], &bottom[..2 * N]);
    let mut largest = [f32::MIN; N];
    for (index, largest) in largest.iter_mut().enumerate() {
        for value in [top[2 * index], top[2 * index + 1], bottom[2 * index], bottom[2 * index + 1]]
        {
            *largest = if value > *largest { value } else { *largest };
        }
    }
    y[..N].copy_from_slice(&largest);
}

/// The gradient of [`halve`].
#[inline(always)]
pub(super) fn unhalve([height, width]: [usize; 2], [x, y, dy]: [&[f32]; 3], dx: &mut [f32]) {
    if height % 2 == 1 || width % 2 == 1 {
        dx.fill(0.0);
    }
    let half = width / 2;
    for plane in 0..x.len() / (height * width) {
        for line in 0..height / 2 * 2 {
            let input = (plane * height + line) * width;
            let output = (plane * (height / 2) + line / 2) * half;
            let (x, dx) = (&x[input..][..width], &mut dx[input..][..width]);
            let (y, dy) = (&y[output..][..half], &dy[output..][..half]);
            let mut done = 0;
            while done + GROUP <= half {
                unhalve_group::<GROUP>(done, [x, y, dy], dx);
                done += GROUP;
            }
            for done in done..half {
                unhalve_group::<1>(done, [x, y, dy], dx);
            }
        }
    }
}

#[inline(always)]
fn unhalve_group<const N: usize>(first: usize, [x, y, dy]: [&[f32]; 3], dx: &mut [f32]) {
    let (x, y, dy) = (&x[2 * first..][..2 * N], &y[first..][..N], &dy[first..][..N]);
    let mut pairs = [[0.0; 2]; N];
    for (index, dx) in pairs.as_flattened_mut().iter_mut().enumerate() {
        // A mask in place of a branch lets the compiler use one vector for the whole group.
        let mask = u32::from(x[index] == y[index / 2]).wrapping_neg();
        *dx = f32::from_bits(dy[index / 2].to_bits() & mask);
    }
    dx[2 * first..][..2 * N].copy_from_slice(pairs.as_flattened());
}
