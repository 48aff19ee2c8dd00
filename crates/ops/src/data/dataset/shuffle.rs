//! An order for the records of a dataset: sorted, and then shuffled locally and by batches.
//!
//! Caffe2 starts every shuffle from one fixed seed, so the order is part of what a script computes.
//! To give the same, this is a Fisher-Yates shuffle on Park and Miller's minimal standard generator
//! that draws its positions as the GNU C++ library does: two from one number, while they fit.

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};

use super::cursor::Cursor;
use crate::data::positive_arg;

register_operator! {
    /// `cursor, fields... → indices`: an order for `ReadRandomBatch`, which is the same in each run.
    SortAndShuffle = sort_and_shuffle, inputs: 2.., outputs: 1, gradient: none, args: [
        ("sort_by_field_idx", "A top-level `int32` field to sort by first, or -1. Default: 1."),
        ("batch_size", "How many records stay together when batches are shuffled. Default: 1."),
        ("shuffle_size", "Among how many batches the sorted records are mixed. Default: 1."),
    ];
}

fn sort_and_shuffle(cx: &OpContext) -> Result<impl Operator + use<>> {
    let sort_by = match cx.arg_or("sort_by_field_idx", 1i64)? {
        -1 => None,
        field => Some(usize::try_from(field).context("argument `sort_by_field_idx` is below -1")?),
    };
    let batch_size = positive_arg(cx, "batch_size", Some(1))?;
    let mixed_batches = positive_arg(cx, "shuffle_size", Some(1))?;
    Ok(move |io: &mut Io| {
        let tree = &io.input_value::<Cursor>(0)?.tree;
        let dataset = tree.inputs(io, 1)?;
        let count = dataset.len();
        ensure!(count < Generator::SPAN as usize, "{count} records are too many to shuffle");
        let indices = io.output(0).resized::<i64>(&[count])?;

        let mut order = Vec::from_iter(0..count);
        if let Some(position) = sort_by {
            let field = dataset.fields().nth(position).filter(|&(_, domain)| domain == 0);
            let (keys, _) =
                field.with_context(|| format!("field {position} is no top-level one"))?;
            keys.dims::<1>()?;
            let keys = keys.data::<i32>()?;
            order.sort_by_key(|&record| keys[record]);
        }
        let mut batches = Vec::from_iter(0..count / batch_size);
        let window = batch_size * mixed_batches.min(batches.len());
        if window > 1 {
            // The window that reaches the last record stays sorted.
            order[..count - 1].chunks_exact_mut(window).for_each(shuffle);
        }
        shuffle(&mut batches);

        let whole = batches.iter().flat_map(|batch| &order[batch * batch_size..][..batch_size]);
        let records = whole.chain(&order[batches.len() * batch_size..]);
        indices.iter_mut().zip(records).for_each(|(slot, &record)| *slot = record as i64);
        Ok(())
    })
}

struct Generator(u64);

impl Generator {
    const MODULUS: u64 = (1 << 31) - 1;
    /// The difference between its largest and its smallest number.
    const SPAN: u64 = Self::MODULUS - 2;

    /// A number below `bound`, which is at most [`SPAN`](Self::SPAN).
    fn below(&mut self, bound: usize) -> usize {
        let bucket = Self::SPAN / bound as u64;
        loop {
            self.0 = self.0 * 16807 % Self::MODULUS;
            let drawn = ((self.0 - 1) / bucket) as usize;
            if drawn < bound {
                return drawn;
            }
        }
    }
}

fn shuffle(items: &mut [usize]) {
    let mut generator = Generator(1);
    let len = items.len();
    if (len as u64).pow(2) > Generator::SPAN {
        (1..len).for_each(|at| items.swap(at, generator.below(at + 1)));
        return;
    }
    let mut first = 1;
    if len > 0 && len.is_multiple_of(2) {
        items.swap(1, generator.below(2));
        first = 2;
    }
    for at in (first..len).step_by(2) {
        let both = generator.below((at + 1) * (at + 2));
        items.swap(at, both / (at + 2));
        items.swap(at + 1, both % (at + 2));
    }
}
