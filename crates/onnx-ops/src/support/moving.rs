//! The copies that move elements of any type to other positions.
//!
//! An operator works out where each element comes from, and one of these loops does the rest. They
//! see a number only as so many bytes, so each is compiled once for each width and once for strings.
//! The output already has its shape, and the type of the input.

use std::ops::Range;

use doppio_signatures::movement::{Axis, Strided};
use doppio_tensor::__private::{
    DeviceBuffer, DeviceView, Memory, MemoryMut, NeedsHost, TensorInternals,
};
use doppio_threads::parallel_chunks;

use super::buffers::{bytes, bytes_mut, collect};
use crate::prelude::*;

/// The offset of no element. It gives zero, or the empty string.
pub(crate) const BLANK: usize = usize::MAX;

/// The least that is worth handing to another thread.
const TASK_BYTES: usize = 64 << 10;

trait Unit: Clone + Default + Send + Sync {}

impl<T: Clone + Default + Send + Sync> Unit for T {}

/// Calls `$copy(.., from.., to)` on the elements of tensors of one type, unless `to` is empty.
macro_rules! by_width {
    ($copy:ident($($argument:expr),*; $($from:ident),+ => $to:ident)) => {{
        $($from.expect_dtype(&[$to.dtype()])?;)+
        macro_rules! of_width {
            ($width:literal) => {
                $copy::<[u8; $width]>(
                    $($argument,)* $(bytes($from)?.as_chunks().0,)+ bytes_mut($to)?.as_chunks_mut().0
                )
            };
        }
        match $to.dtype().size() {
            _ if $to.is_empty() => {}
            _ if $to.dtype() == DType::String => {
                $copy::<ByteString>($($argument,)* $($from.data()?,)+ $to.data_mut()?)
            }
            1 => of_width!(1),
            2 => of_width!(2),
            4 => of_width!(4),
            8 => of_width!(8),
            _ => of_width!(16),
        }
        Ok(())
    }};
}

/// Fills `y` with the elements of `x` that `view` visits.
pub(crate) fn copy_view(x: &Tensor, view: Strided, y: &mut Tensor) -> Result<()> {
    if x.device().is_host() {
        return by_width!(copy_view_of(view; x => y));
    }
    let axes = loops(&view);
    let (dtype, len) = (y.dtype(), y.len());
    device_buffer(y)?.copy_view(dtype, len, device_view(x, view.start, &axes)?)
}

/// Fills `y` from the second tensor where the first is true, and else from the third. All are on
/// one device, and each is read through its view.
pub(crate) fn choose_on_device(
    from: [&Tensor; 3],
    views: &[Strided; 3],
    y: &mut Tensor,
) -> Result<()> {
    let axes = views.each_ref().map(loops);
    let [flags, a, b] = [0, 1, 2].map(|at| device_view(from[at], views[at].start, &axes[at]));
    let (dtype, len) = (y.dtype(), y.len());
    device_buffer(y)?.choose(dtype, len, [flags?, a?, b?])
}

fn loops(view: &Strided) -> Vec<(usize, usize)> {
    view.axes.iter().map(|axis| (axis.len, axis.stride)).collect()
}

fn device_view<'a>(
    x: &'a Tensor,
    start: usize,
    axes: &'a [(usize, usize)],
) -> Result<DeviceView<'a>> {
    let Some(Memory::Device(buffer)) = x.memory() else { bail!("expected {x} on a device") };
    Ok(DeviceView { buffer, start, axes })
}

fn device_buffer(y: &mut Tensor) -> Result<&mut dyn DeviceBuffer> {
    let (.., Some(MemoryMut::Device(buffer))) = y.parts_mut() else {
        bail!("expected an output on a device")
    };
    Ok(buffer)
}

/// Fills `y` with the `run` elements of `x` at each offset, which may be [`BLANK`].
pub(crate) fn gather(x: &Tensor, offsets: &[usize], run: usize, y: &mut Tensor) -> Result<()> {
    by_width!(gather_of(offsets, run; x => y))
}

/// Puts each `run` elements of `updates` at the next offset of `y`.
pub(crate) fn scatter(
    updates: &Tensor,
    offsets: &[usize],
    run: usize,
    y: &mut Tensor,
) -> Result<()> {
    by_width!(scatter_of(offsets, run; updates => y))
}

/// Fills `y`, of the rank of `x`, one axis independently of another. `source(axis, at)` is the position
/// of `x` that position `at` of `y` has. Where it is `None` for some axis, `y` gets `blank`, or zero.
pub(crate) fn select(
    x: &Tensor,
    blank: Option<&Tensor>,
    source: &dyn Fn(usize, usize) -> Option<usize>,
    y: &mut Tensor,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    if !x.device().is_host() {
        return Err(NeedsHost::because("a device moves elements only in forward strides"));
    }
    let selection = Selection::new(x.shape(), y.shape(), source)?;
    let zero = Tensor::zeros(x.dtype(), &[0])?;
    let blank = blank.unwrap_or(&zero);
    by_width!(select_of(&selection; x, blank => y))
}

fn for_rows<T: Unit>(to: &mut [T], row_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    parallel_chunks(to, row_len, TASK_BYTES / size_of::<T>() / row_len, task);
}

fn copy_view_of<T: Unit>(mut view: Strided, from: &[T], to: &mut [T]) {
    let inner = view.pop();
    for_rows(to, inner.len, |first, to| {
        for (to, at) in to.chunks_exact_mut(inner.len).zip(view.positions(first)) {
            match inner.stride {
                0 => to.fill(from[at].clone()),
                1 => to.clone_from_slice(&from[at..][..inner.len]),
                stride => {
                    let from = from[at..].iter().step_by(stride);
                    to.iter_mut().zip(from).for_each(|(to, from)| to.clone_from(from));
                }
            }
        }
    });
}

fn gather_of<T: Unit>(offsets: &[usize], run: usize, from: &[T], to: &mut [T]) {
    for_rows(to, run, |first, to| copy_runs(&offsets[first..], run, from, &T::default(), to));
}

fn copy_runs<T: Unit>(offsets: &[usize], run: usize, from: &[T], blank: &T, to: &mut [T]) {
    if run == 1 {
        let sources = offsets.iter().map(|&at| from.get(at).unwrap_or(blank));
        return to.iter_mut().zip(sources).for_each(|(to, from)| to.clone_from(from));
    }
    for (to, &at) in to.chunks_exact_mut(run).zip(offsets) {
        match at {
            BLANK => to.fill(blank.clone()),
            _ => to.clone_from_slice(&from[at..][..run]),
        }
    }
}

fn scatter_of<T: Unit>(offsets: &[usize], run: usize, from: &[T], to: &mut [T]) {
    for (from, &at) in from.chunks_exact(run.max(1)).zip(offsets) {
        cancellation_point(run + ELEMENT_WORK);
        to[at..][..run].clone_from_slice(from);
    }
}

/// The offset into `x` of each position on each axis of `y`.
struct Selection {
    outer: Vec<Vec<usize>>,
    /// The last axis on which anything moves, which with those after it makes a row of `y`.
    row: Vec<usize>,
    /// The elements of the axes after that.
    run: usize,
    /// The longest part of `row` that is contiguous in `x`.
    stretch: Range<usize>,
}

impl Selection {
    fn new(
        from: &[usize],
        to: &[usize],
        source: &dyn Fn(usize, usize) -> Option<usize>,
    ) -> Result<Self> {
        let stays = |&axis: &usize| {
            from[axis] == to[axis] && (0..to[axis]).all(|at| source(axis, at) == Some(at))
        };
        let moved = to.len() - (0..to.len()).rev().take_while(stays).count();
        let offsets = |(axis, Axis { stride, .. })| {
            collect((0..to[axis]).map(|at| source(axis, at).map_or(BLANK, |at| at * stride)))
        };
        let outer = Axis::of(from).into_iter().enumerate().take(moved).map(offsets);
        let mut outer = outer.collect::<Result<Vec<_>>>()?;
        let row = outer.pop().unwrap_or_else(|| vec![0]);
        let run = to[moved..].iter().product();

        let mut stretch = 0..0;
        let mut start = 0;
        for part in row.chunk_by(|&a, &b| b != BLANK && a.checked_add(run) == Some(b)) {
            if part[0] != BLANK && part.len() > stretch.len() {
                stretch = start..start + part.len();
            }
            start += part.len();
        }
        Ok(Self { outer, row, run, stretch })
    }

    /// Where a row of `y` starts in `x`, unless it is blank.
    fn start(&self, mut row: usize) -> Option<usize> {
        self.outer.iter().rev().try_fold(0, |start, offsets| {
            let offset = offsets[row % offsets.len()];
            row /= offsets.len();
            (offset != BLANK).then(|| start + offset)
        })
    }
}

fn select_of<T: Unit>(selection: &Selection, from: &[T], blank: &[T], to: &mut [T]) {
    let Selection { row, run, stretch, .. } = selection;
    let blank = blank.first().cloned().unwrap_or_default();
    for_rows(to, row.len() * run, |first, to| {
        for (index, to) in (first..).zip(to.chunks_exact_mut(row.len() * run)) {
            let Some(start) = selection.start(index).filter(|_| !stretch.is_empty()) else {
                to.fill(blank.clone());
                continue;
            };
            let from = &from[start..];
            let (before, rest) = to.split_at_mut(stretch.start * run);
            let (middle, after) = rest.split_at_mut(stretch.len() * run);
            copy_runs(row, *run, from, &blank, before);
            middle.clone_from_slice(&from[row[stretch.start]..][..middle.len()]);
            copy_runs(&row[stretch.end..], *run, from, &blank, after);
        }
    });
}
