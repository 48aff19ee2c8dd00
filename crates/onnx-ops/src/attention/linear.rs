//! Linear attention as a recurrence, with the gates and the delta rule of "Gated Delta Networks"
//! (Yang, Kautz and Hatamizadeh, 2024).
//!
//! Each head's state is a matrix that maps keys to values. A token lets it decay and adds the outer
//! product of its key and its value. By the delta rule, that value is first reduced by what the state
//! already gives for the key. Queries then read the state.

use doppio_function_registry::BufferArg;
use doppio_signatures::attention::Heads;
use doppio_tensor::ndarray::{aview_mut1, aview1};

use super::head_count;
use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::ring::Ring;
use crate::support::sizes::size_at;

register_operator! {
    LinearAttention = import, inputs: 3..=6;
}

fn import(node: &mut Node) -> Result<Vec<Value>> {
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let needed = choice(node, "update_rule", &rules)?;
    for ((index, name), is_needed) in [(4, "decay"), (5, "beta")].into_iter().zip(needed) {
        let verb = if is_needed { "needs" } else { "takes no" };
        ensure!(
            node.optional_input(index).is_some() == is_needed,
            "this `update_rule` {verb} `{name}`"
        );
    }
    let queries = head_count(node, "q_num_heads")? as usize;
    let keys = head_count(node, "kv_num_heads")? as usize;
    let values = Some(node.attr_or("v_num_heads", 0)?).filter(|&count| count > 0).unwrap_or(keys);
    ensure!(
        queries.is_multiple_of(keys) && values.is_multiple_of(keys) && queries.min(values) == keys,
        "{queries} heads of queries and {values} of values cannot share {keys} of keys"
    );
    let routine =
        LinearAttention { heads: [queries, keys, values], scale: node.attr_or("scale", 0.0)? };

    let dtype = node.dtype(node.input(0)?)?;
    let state_type = node.optional_input(3).map_or(Ok(dtype), |state| node.dtype(state))?;
    let operands = node.operands().into_iter().map(|input| node.widen(input));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let results = node.run_many(routine, &operands, node.output_count().clamp(2, 3));
    let typed = results.into_iter().zip([dtype, state_type, state_type]);
    typed.map(|(result, dtype)| node.narrow(result, dtype)).collect()
}

/// `q, k, v, state?, decay?, beta? → y, last state, all states?`.
#[derive(Debug)]
struct LinearAttention {
    /// Of the queries, keys and values.
    heads: [usize; 3],
    /// With 0, one over the root of a key's width.
    scale: f32,
}

/// An input with `len` numbers for each head of each token, or for all its heads.
struct Gate<'a> {
    values: &'a [f32],
    heads: usize,
    len: usize,
}

impl<'a> Gate<'a> {
    /// `forms` lists the allowed `[heads, len]`.
    fn new(input: Option<&'a Tensor>, q: Heads, forms: [[usize; 2]; 2]) -> Result<Option<Self>> {
        let Some(input) = input else { return Ok(None) };
        let fits = |&[heads, len]: &[usize; 2]| input.shape() == [q.batch, q.length, heads * len];
        let [heads, len] = forms.into_iter().find(fits).with_context(|| {
            format!(
                "{input} does not fit {} samples of {} tokens and their heads",
                q.batch, q.length
            )
        })?;
        Ok(Some(Self { values: input.data()?, heads, len }))
    }

    fn of(&self, token: usize, head: usize) -> &'a [f32] {
        &self.values[(token * self.heads + head % self.heads) * self.len..][..self.len]
    }
}

impl Routine for LinearAttention {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let size = |input: usize, axis: usize| size_at(inputs[input], 3, axis);
        let [queries, _, values] = self.heads;
        let [key_width, value_width] =
            [1, 2].map(|at| size(at, 2).exact_div(&self.heads[at].into()));
        let y = [size(0, 0), size(0, 1), &value_width * &Dim::from(queries.max(values))];
        let state = vec![size(0, 0), values.into(), key_width, value_width];
        let states = [&y[..2], &state[1..]].concat();
        [y.into(), state, states].map(|dims| Fact::new(DType::F32, dims)).into()
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let operand = |index: usize| {
            let x = inputs.tensor(index)?;
            x.dims::<3>()?;
            anyhow::Ok((Heads::of(&BufferArg::from(x), self.heads[index])?, x.data::<f32>()?))
        };
        let (q, queries) = operand(0).context("`query`")?;
        let (k, keys) = operand(1).context("`key`")?;
        let (v, values) = operand(2).context("`value`")?;
        let same_tokens = [k, v].iter().all(|x| [x.batch, x.length] == [q.batch, q.length]);
        ensure!(same_tokens, "queries, keys and values differ in their samples or tokens");
        ensure!(k.width == q.width, "queries of {} do not fit keys of {}", q.width, k.width);
        ensure!(k.width > 0 && v.width > 0, "the heads are empty");
        let decay = Gate::new(inputs.optional(4)?, q, [[v.count, 1], [v.count, k.width]]);
        let decay = decay.context("`decay`")?;
        let rate = Gate::new(inputs.optional(5)?, q, [[v.count, 1], [1, 1]]).context("`beta`")?;

        let [y, state, history @ ..] = outputs else { bail!("expected at least two outputs") };
        let shape = [q.batch, v.count, k.width, v.width];
        let state = state.tensor_mut().resized::<f32>(&shape)?;
        match inputs.optional(3)? {
            Some(past) => {
                past.expect_shape(&shape).context("`past_state`")?;
                state.copy_from_slice(past.data()?);
            }
            None => state.fill(0.0),
        }
        let result = Heads { count: q.count.max(v.count), ..v };
        let y =
            y.tensor_mut().resized(&[q.batch, q.length, result.count.saturating_mul(v.width)])?;
        let mut history = match history {
            [all] => all.tensor_mut().resized(&[q.batch, q.length, v.count, k.width, v.width])?,
            _ => &mut [],
        };
        if y.is_empty() {
            return Ok(());
        }
        let scale = if self.scale == 0.0 { (k.width as f32).sqrt().recip() } else { self.scale };
        let readers = result.count / v.count;
        let mut update = f32::zeros(&[v.width])?;
        let matrix_len = k.width * v.width;
        for token in 0..q.batch * q.length {
            let [sample, position] = [token / q.length, token % q.length];
            let matrices = &mut state[sample * v.count * matrix_len..][..v.count * matrix_len];
            for (head, matrix) in matrices.chunks_exact_mut(matrix_len).enumerate() {
                cancellation_point(matrix_len);
                let key = &keys[k.start(sample, head / (v.count / k.count), position)..][..k.width];
                let value = &values[v.start(sample, head, position)..][..v.width];
                let decay = decay.as_ref().map(|decay| decay.of(token, head));
                let rate = rate.as_ref().map(|rate| rate.of(token, head)[0]);
                learn(matrix, [key, value], decay, rate, &mut update);
                for reader in head * readers..(head + 1) * readers {
                    let query = q.start(sample, reader / (result.count / q.count), position);
                    let y = &mut y[result.start(sample, reader, position)..][..v.width];
                    recall(matrix, &queries[query..][..q.width], scale, y);
                }
            }
            if let Some(snapshot) = history.split_off_mut(..matrices.len()) {
                snapshot.copy_from_slice(matrices);
            }
        }
        Ok(())
    }
}

/// Updates a state with one token. `update` is scratch of the value's length.
fn learn(
    state: &mut [f32],
    [key, value]: [&[f32]; 2],
    decay: Option<&[f32]>,
    rate: Option<f32>,
    update: &mut [f32],
) {
    for (row, exponent) in
        state.chunks_exact_mut(value.len()).zip(decay.unwrap_or(&[]).iter().cycle())
    {
        let factor = exponent.exp();
        row.iter_mut().for_each(|element| *element *= factor);
    }
    if let Some(rate) = rate {
        recall(state, key, 1.0, update);
        update.iter_mut().zip(value).for_each(|(known, value)| *known = rate * (value - *known));
    } else {
        update.copy_from_slice(value);
    }
    for (row, &factor) in state.chunks_exact_mut(value.len()).zip(key) {
        aview_mut1(row).scaled_add(factor, &aview1(update));
    }
}

/// Sets `y` to `scale keyᵀ state`.
fn recall(state: &[f32], key: &[f32], scale: f32, y: &mut [f32]) {
    y.fill(0.0);
    for (row, &factor) in state.chunks_exact(y.len()).zip(key) {
        aview_mut1(y).scaled_add(factor * scale, &aview1(row));
    }
}
