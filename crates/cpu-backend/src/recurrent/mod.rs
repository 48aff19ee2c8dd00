//! Recurrent cells, and whole stacks of LSTM layers.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod stack;
mod unit;

/// The `N` equal parts of one example's sums.
fn gates<const N: usize>(sums: &[f32]) -> [&[f32]; N] {
    let size = sums.len() / N;
    std::array::from_fn(|gate| &sums[gate * size..][..size])
}

fn gates_mut<const N: usize>(mut sums: &mut [f32]) -> [&mut [f32]; N] {
    let size = sums.len() / N;
    std::array::from_fn(|_| sums.split_off_mut(..size).expect("there are N parts"))
}
