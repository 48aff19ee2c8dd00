//! Attention against its formula, one query at a time.

use anyhow::Result;
use doppio_function_registry::register_cases;
use doppio_function_registry::testing::{Case, uniform};
use doppio_tensor::Tensor;

const SAMPLES: usize = 2;
const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const WIDTH: usize = 8;
const VALUE_WIDTH: usize = 5;
const BEFORE: i64 = 30;

register_cases!(|| [[1, 19], [7, 7], [110, 120]].map(case).into());

/// Causal attention in a window, with heads side by side. In the second sample, the first two queries
/// see nothing and the last key is padding.
fn case([queries, keys]: [usize; 2]) -> Case {
    let integers = |values: [i64; 2]| Tensor::from_slice(&[2], &values).expect("they are two");
    let inputs = [
        uniform(&[SAMPLES, queries, HEADS * WIDTH]),
        uniform(&[SAMPLES, keys, KV_HEADS * WIDTH]),
        uniform(&[SAMPLES, keys, KV_HEADS * VALUE_WIDTH]),
        uniform(&[queries, keys]),
        integers([(keys - queries) as i64, -2]),
        integers([keys as i64, keys as i64 - 1]),
        uniform(&[HEADS]),
    ];
    Case::new("Attention", inputs, reference)
        .key("heads", HEADS)
        .key("kv_heads", KV_HEADS)
        .key("before", BEFORE)
        .key("after", 0)
}

fn reference(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
    let [q, k, v, mask, sinks] = [0, 1, 2, 3, 6].map(|index| inputs[index].view::<f32>());
    let [q, k, v, mask, sinks] = [q?, k?, v?, mask?, sinks?];
    let queries = q.shape()[1];
    let mut y = Vec::new();
    for index in 0..SAMPLES * queries * HEADS {
        let [sample, query, head] =
            [index / HEADS / queries, index / HEADS % queries, index % HEADS];
        let shared = head / (HEADS / KV_HEADS);
        let position = inputs[4].data::<i64>()?[sample] + query as i64;
        let end = inputs[5].data::<i64>()?[sample].min(position + 1).max(0);
        let seen = (position - BEFORE).max(0) as usize..end as usize;
        let power = |key: usize| {
            let term =
                |at| q[[sample, query, head * WIDTH + at]] * k[[sample, key, shared * WIDTH + at]];
            ((0..WIDTH).map(term).sum::<f32>() / (WIDTH as f32).sqrt() + mask[[query, key]]).exp()
        };
        let powers = Vec::from_iter(seen.clone().map(power));
        let total = powers.iter().sum::<f32>() + sinks[[head]].exp();
        for at in shared * VALUE_WIDTH..(shared + 1) * VALUE_WIDTH {
            let terms = seen.clone().zip(&powers).map(|(key, power)| power * v[[sample, key, at]]);
            y.push(terms.sum::<f32>() / total);
        }
    }
    outputs[0].assign(&[SAMPLES, queries, HEADS * VALUE_WIDTH], &y)
}
