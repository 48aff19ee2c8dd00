//! Choosing each element from one of two tensors.
//!
//! The three inputs broadcast. The result is cut into the longest runs along which each input either
//! advances or stays, so that the innermost loops are over plain slices.

use doppio_signatures::movement::{Axis, Strided};

use crate::prelude::*;
use crate::support::buffers::{bytes, bytes_mut, resized};
use crate::support::elementwise::broadcast_fact;
use crate::support::moving::choose_on_device;

register_operator! {
    Where = |node| node.apply(Where), inputs: 3;
}

/// `flags, chosen, otherwise → y`.
#[derive(Debug)]
struct Where;

impl Routine for Where {
    fn access(&self, _: usize) -> Access {
        Access::Moves
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let fact = broadcast_fact(&broadcast_fact(inputs[1], inputs[2]), inputs[0]);
        let element = |input: usize, index: usize| {
            let elements = inputs[input].elements.as_ref()?;
            elements.get(if elements.len() == 1 { 0 } else { index }).cloned()
        };
        let choice = |index| element(if element(0, index)?.number()? == 0 { 2 } else { 1 }, index);
        let len = inputs[0].elements.as_ref().map(Vec::len);
        let is_followed = |&len: &usize| fact.shape().is_some_and(|shape| shape[..] == [len]);
        vec![match len.filter(is_followed) {
            Some(len) => fact.with_elements((0..len).map(|at| choice(at).unwrap_or(Dim::UNKNOWN))),
            None => fact,
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let operands @ [flags, a, b] = [inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?];
        flags.expect_dtype(&[DType::Bool]).context("input 0")?;
        b.expect_dtype(&[a.dtype()]).context("input 2")?;
        let shapes = operands.map(Tensor::shape);
        let shape = common_shape(shapes)?;
        let y = resized(&mut outputs[0], a.dtype(), &shape)?;
        if y.is_empty() {
            return Ok(());
        }
        let views = broadcast_views(shapes, &shape);
        if !y.device().is_host() {
            return choose_on_device(operands, &views, y);
        }
        let flags = flags.data().context("input 0")?;
        let runs = Runs::new(views);
        if a.dtype() == DType::String {
            runs.select::<ByteString>(flags, [a.data()?, b.data()?], y.data_mut()?);
            return Ok(());
        }
        let select = match a.dtype().size() {
            1 => Runs::select_bytes::<1>,
            2 => Runs::select_bytes::<2>,
            4 => Runs::select_bytes::<4>,
            8 => Runs::select_bytes::<8>,
            _ => Runs::select_bytes::<16>,
        };
        select(&runs, flags, [bytes(a)?, bytes(b)?], bytes_mut(y)?);
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { elementwise: true, ..Properties::default() }
    }
}

fn common_shape(shapes: [&[usize]; 3]) -> Result<Shape> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let mut common = Shape::from_elem(1, rank);
    for shape in shapes {
        for (common, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            ensure!(*common == 1 || size == 1 || *common == size, "{shapes:?} do not broadcast");
            *common = if size == 1 { *common } else { size };
        }
    }
    Ok(common)
}

/// Where each element of the result finds that of each input.
fn broadcast_views(shapes: [&[usize]; 3], result: &[usize]) -> [Strided; 3] {
    shapes.map(|shape| {
        let added = result.len() - shape.len();
        let repeats = result[..added].iter().map(|&len| Axis::repeat(len));
        let own = Axis::of(shape).into_iter().zip(&result[added..]);
        let own = own.map(|(axis, &len)| if axis.len == 1 { Axis::repeat(len) } else { axis });
        Strided::from_iter(repeats.chain(own))
    })
}

struct Runs {
    len: usize,
    /// For each input, where each run starts.
    starts: [Strided; 3],
    /// For each input, whether one element serves a whole run.
    stays: [bool; 3],
}

impl Runs {
    /// For a result that is not empty.
    fn new(mut starts: [Strided; 3]) -> Self {
        let innermost = starts.each_mut().map(Strided::pop);
        // Each of these lengths is a product of the result's last sizes, so the least divides all.
        let len = innermost.iter().map(|axis| axis.len).min().unwrap_or(1);
        for (starts, axis) in starts.iter_mut().zip(innermost) {
            starts.push(Axis { len: axis.len / len, stride: axis.stride * len });
        }
        Self { len, starts, stays: innermost.map(|axis| axis.stride == 0) }
    }

    fn select_bytes<const SIZE: usize>(&self, flags: &[bool], choices: [&[u8]; 2], y: &mut [u8]) {
        self.select(flags, choices.map(|bytes| bytes.as_chunks::<SIZE>().0), y.as_chunks_mut().0);
    }

    fn select<T: Clone>(&self, flags: &[bool], [a, b]: [&[T]; 2], y: &mut [T]) {
        let [flag_starts, a_starts, b_starts] =
            self.starts.each_ref().map(|walk| walk.positions(0));
        let [flag_stays, a_stays, b_stays] = self.stays;
        let copy = |from: &[T], stays: bool, y: &mut [T]| match stays {
            true => y.fill(from[0].clone()),
            false => y.clone_from_slice(&from[..y.len()]),
        };
        let starts = flag_starts.zip(a_starts.zip(b_starts));
        for (y, (flag, (a_start, b_start))) in y.chunks_exact_mut(self.len).zip(starts) {
            let flags = &flags[flag..];
            let a = &a[a_start..];
            if flag_stays && flags[0] {
                copy(a, a_stays, y);
                continue;
            }
            copy(&b[b_start..], b_stays, y);
            match (flag_stays, a_stays) {
                (true, _) => {}
                (false, true) => overwrite(flags, std::iter::repeat(&a[0]), y),
                (false, false) => overwrite(flags, a.iter(), y),
            }
        }
    }
}

/// Gives the flagged elements of `y` their new values.
fn overwrite<'a, T: Clone + 'a>(flags: &[bool], new: impl Iterator<Item = &'a T>, y: &mut [T]) {
    for ((y, &flag), new) in y.iter_mut().zip(flags).zip(new) {
        if flag {
            y.clone_from(new);
        }
    }
}
