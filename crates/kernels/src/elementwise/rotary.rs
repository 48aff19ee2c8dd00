//! The rotary position embedding of Su and others' "RoFormer", for pairs that lie half a row apart.

use doppio_simd::{Floats, Simd, dispatch};

/// Turns each pair of each row of `width` elements by its angle.
pub fn rotate_halves(x: &[f32], [cosines, sines]: [&[f32]; 2], width: usize, y: &mut [f32]) {
    let half = width / 2;
    dispatch!(|s| {
        for (row, y) in y.chunks_exact_mut(width).enumerate() {
            let start = row * width;
            for (own, partner, sign) in [(0, half, -1.0), (half, 0, 1.0)] {
                let [x, partners] = [own, partner].map(|first| &x[start + first..][..half]);
                let angles = [cosines, sines].map(|table| &table[start + own..][..half]);
                rotate(s, [x, partners], angles, sign, &mut y[own..][..half]);
            }
        }
    });
}

#[inline(always)]
fn rotate<S: Simd>(
    s: S,
    [x, partners]: [&[f32]; 2],
    [cosines, sines]: [&[f32]; 2],
    sign: f32,
    y: &mut [f32],
) {
    for at in (0..y.len()).step_by(S::LANES) {
        let kept = s.load_partial(&x[at..]) * s.load_partial(&cosines[at..]);
        let turned = s.load_partial(&partners[at..]) * s.load_partial(&sines[at..]);
        turned.mul_add(s.splat(sign), kept).store_partial(&mut y[at..]);
    }
}
