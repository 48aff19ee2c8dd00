//! Padding and resizing images.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::threads::parallel_chunks;
use doppio_signatures::movement::{Image, Resample, ResampleGradient, Sampling, Tap};

use super::{TASK_BYTES, with_table};

/// Computing an element takes several times longer than copying it.
const TASK_ELEMENTS: usize = TASK_BYTES / 16;

register_function!(Resample, Cpu, with_table(resample));
register_function!(ResampleGradient, Cpu, with_table(resample_gradient));

fn tabulate(columns: Sampling, from: Image, to: Image, taps: &mut Vec<Option<Tap>>) -> Result<()> {
    taps.clear();
    taps.try_reserve(to.width)?;
    taps.extend((0..to.width).map(|column| columns.tap(column, from.width, to.width)));
    Ok(())
}

fn resample(
    how: &Resample,
    inputs: &[BufferArg],
    y: &mut BufferMut,
    taps: &mut Vec<Option<Tap>>,
) -> Result<()> {
    let (from, to) = (how.image(&inputs[0])?, how.image(y)?);
    let (x, y) = (inputs[0].data::<f32>()?, y.data_mut::<f32>()?);
    if y.is_empty() {
        return Ok(());
    }
    tabulate(how.columns, from, to, taps)?;
    let (x_row, y_row) = (from.width * from.depth, to.width * to.depth);
    parallel_chunks(y, y_row, TASK_ELEMENTS / y_row, |first, y| {
        let (mut plane, mut row) = (first / to.height, first % to.height);
        for y in y.chunks_exact_mut(y_row) {
            let source = |row| &x[(plane * from.height + row) * x_row..][..x_row];
            match (how.rows.tap(row, from.height, to.height), how.columns) {
                (None, _) => y.fill(how.blank),
                (Some(tap), Sampling::Linear { .. }) => {
                    interpolate(taps, source(tap.low), source(tap.high), tap.weight, y);
                }
                (Some(tap), Sampling::Nearest { .. }) => {
                    pick(how, taps, source(tap.low), to.depth, y)
                }
                (Some(tap), Sampling::Pad { before, .. }) => {
                    pad(how, taps, before, source(tap.low), to.depth, y);
                }
            }
            (plane, row) = if row + 1 < to.height { (plane, row + 1) } else { (plane + 1, 0) };
        }
    });
    Ok(())
}

fn pick(how: &Resample, taps: &[Option<Tap>], x: &[f32], depth: usize, y: &mut [f32]) {
    if depth == 1 {
        return y
            .iter_mut()
            .zip(taps)
            .for_each(|(y, tap)| *y = tap.map_or(how.blank, |tap| x[tap.low]));
    }
    for (y, tap) in y.chunks_exact_mut(depth).zip(taps) {
        match tap {
            Some(tap) => y.copy_from_slice(&x[tap.low * depth..][..depth]),
            None => y.fill(how.blank),
        }
    }
}

/// [`pick`] for the margins, and one copy for all between them.
fn pad(how: &Resample, taps: &[Option<Tap>], before: i64, x: &[f32], depth: usize, y: &mut [f32]) {
    let [start, end] = [before, before + (x.len() / depth) as i64]
        .map(|column| column.clamp(0, taps.len() as i64) as usize);
    pick(how, &taps[..start], x, depth, y);
    if let Some(Some(first)) = taps[start..end].first() {
        let kept = &mut y[start * depth..end * depth];
        kept.copy_from_slice(&x[first.low * depth..][..kept.len()]);
    }
    pick(how, &taps[end..], x, depth, &mut y[end * depth..]);
}

fn interpolate(taps: &[Option<Tap>], above: &[f32], below: &[f32], down: f32, y: &mut [f32]) {
    for (y, tap) in y.iter_mut().zip(taps.iter().flatten()) {
        let across = |row: &[f32]| (1.0 - tap.weight) * row[tap.low] + tap.weight * row[tap.high];
        *y = (1.0 - down) * across(above) + down * across(below);
    }
}

fn resample_gradient(
    ResampleGradient(how): &ResampleGradient,
    inputs: &[BufferArg],
    dx: &mut BufferMut,
    taps: &mut Vec<Option<Tap>>,
) -> Result<()> {
    let (from, to) = (how.image(dx)?, how.image(&inputs[0])?);
    let (dy, dx) = (inputs[0].data::<f32>()?, dx.data_mut::<f32>()?);
    dx.fill(0.0);
    if dy.is_empty() || dx.is_empty() {
        return Ok(());
    }
    tabulate(how.columns, from, to, taps)?;
    let (x_row, y_row) = (from.width * from.depth, to.width * to.depth);
    let (x_plane, y_plane) = (from.height * x_row, to.height * y_row);
    parallel_chunks(dx, x_plane, TASK_ELEMENTS / y_plane, |first, dx| {
        for (dx, dy) in dx.chunks_exact_mut(x_plane).zip(dy.chunks_exact(y_plane).skip(first)) {
            for (row, dy) in dy.chunks_exact(y_row).enumerate() {
                let Some(tap) = how.rows.tap(row, from.height, to.height) else { continue };
                spread(taps, dy, to.depth, 1.0 - tap.weight, &mut dx[tap.low * x_row..]);
                if tap.weight != 0.0 {
                    spread(taps, dy, to.depth, tap.weight, &mut dx[tap.high * x_row..]);
                }
            }
        }
    });
    Ok(())
}

/// Adds `share` of a row of `dy` to the columns that it was drawn from.
fn spread(taps: &[Option<Tap>], dy: &[f32], depth: usize, share: f32, dx: &mut [f32]) {
    for (dy, tap) in dy.chunks_exact(depth).zip(taps) {
        let Some(Tap { low, high, weight }) = *tap else { continue };
        if let [dy] = dy {
            dx[low] += share * (1.0 - weight) * dy;
            if weight != 0.0 {
                dx[high] += share * weight * dy;
            }
        } else {
            // Interpolation has depth 1, so this is a whole pixel.
            dx[low * depth..].iter_mut().zip(dy).for_each(|(dx, dy)| *dx += dy);
        }
    }
}
