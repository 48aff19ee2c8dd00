//! Rotary position embedding, from "RoFormer" (Su and others, 2021): each pair of elements of a head's
//! vector is turned by an angle that depends on the pair and on the position.

use doppio_function_registry::BufferArg;
use doppio_signatures::attention::Heads;

use super::refuse;
use crate::prelude::*;
use crate::support::in_place::in_place;

register_operator! {
    RotaryEmbedding = |node| node.apply(Rotary::of(node)?), inputs: 3..=4, widens_halves: true;
    RotaryEmbedding = |node| {
        refuse(node, &[], &["is_packed_batching"])?;
        let inputs = [node.input(0)?, node.input(2)?, node.input(3)?, node.input(1)?];
        Ok(node.run(Rotary::of(node)?, &inputs))
    }, domain: "com.microsoft", inputs: 4, widens_halves: true;
}

/// `x, cosines, sines, positions? → y`.
///
/// The tables have a row for each position, or without `positions` for each token. A vector of
/// positions has those of the samples' first tokens.
#[derive(Debug)]
pub(super) struct Rotary {
    /// In an `x` of three dimensions. With 0, the tables' width gives that of a head.
    pub(super) heads: usize,
    /// How many elements of a head turn. With 0, the tables' width gives it.
    pub(super) turned: usize,
    /// Whether a pair is two neighbours, rather than one element from each half.
    pub(super) interleaved: bool,
}

impl Rotary {
    fn of(node: &Node) -> Result<Self> {
        Ok(Self {
            heads: node.attr_or("num_heads", 0)?,
            turned: node.attr_or("rotary_embedding_dim", 0)?,
            interleaved: node.attr_or("interleaved", false)?,
        })
    }

    fn turn(&self, vector: &mut [f32], cosines: &[f32], sines: &[f32]) {
        let turn = |((a, b), (cos, sin)): ((&mut f32, &mut f32), (&f32, &f32))| {
            [*a, *b] = [*a * cos - *b * sin, *a * sin + *b * cos];
        };
        let angles = cosines.iter().zip(sines);
        if self.interleaved {
            vector.as_chunks_mut().0.iter_mut().map(|[a, b]| (a, b)).zip(angles).for_each(turn);
        } else {
            let (first, second) = vector.split_at_mut(cosines.len());
            first.iter_mut().zip(second).zip(angles).for_each(turn);
        }
    }
}

/// The row of the tables for each token.
fn table_rows(inputs: Inputs, x: Heads) -> Result<Vec<i64>> {
    let fits = |samples, length| (samples == 1 || samples == x.batch) && length == x.length;
    let table = inputs.tensor(1)?;
    let rows = match (inputs.optional(3)?.map(Tensor::shape), table.shape()) {
        (None, &[samples, length, _]) if fits(samples, length) => {
            Vec::from_iter(0..(samples * length) as i64)
        }
        (Some(&[samples, length]), [_, _]) if fits(samples, length) => {
            inputs.integers(3)?.collect()
        }
        (Some(shape @ ([] | [_])), [_, _]) if fits(shape.iter().product(), x.length) => {
            let following =
                |first: i64| (0..x.length as i64).map(move |at| first.saturating_add(at));
            inputs.integers(3)?.flat_map(following).collect()
        }
        _ => {
            bail!("{table} and the positions do not fit {} samples of {} tokens", x.batch, x.length)
        }
    };
    Ok(rows.into_iter().cycle().take(x.batch * x.length).collect())
}

impl Routine for Rotary {
    fn name(&self) -> &'static str {
        "RotaryEmbedding"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = outputs[0].tensor().context("input 0")?;
        if x.is_empty() {
            return Ok(());
        }
        let table = inputs.tensor(1)?;
        inputs.tensor(2)?.expect_shape(table.shape()).context("the sines")?;
        let width = table.shape().last().copied().filter(|&width| width > 0);
        let width = width.with_context(|| format!("expected rows of cosines, found {table}"))?;
        let heads = match (self.heads, x.shape()) {
            (0, [_, _, all]) => all / width / 2,
            (heads, _) => heads,
        };
        let sizes = Heads::of(&BufferArg::from(x), heads)?;
        let pairs = if self.turned == 0 { width } else { self.turned / 2 };
        ensure!(pairs <= width.min(sizes.width / 2), "cannot turn {pairs} pairs of {x} by {table}");

        let tables = [table.data::<f32>()?, inputs.tensor(2)?.data()?];
        let count = table.len() / width;
        let y = outputs[0].tensor_mut().data_mut()?;
        for (token, position) in table_rows(inputs, sizes)?.into_iter().enumerate() {
            let row = usize::try_from(position).ok().filter(|&row| row < count);
            let row = row.with_context(|| format!("position {position} is not among {count}"))?;
            let [cosines, sines] = tables.map(|table| &table[row * width..][..pairs]);
            for head in 0..sizes.count {
                let start = sizes.start(token / sizes.length, head, token % sizes.length);
                self.turn(&mut y[start..][..2 * pairs], cosines, sines);
            }
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}
