use doppio_gemm::testing::{Cases, assert_close, for_each_isa};

use super::*;

/// A bias for each head, query and key.
struct Table {
    keys: usize,
    queries: usize,
    heads: usize,
    biases: Option<Vec<f32>>,
}

impl Visibility for Table {
    fn keys_of(&self, sample: usize, _: Range<usize>) -> Range<usize> {
        sample.min(self.keys)..self.keys
    }

    fn is_plain(&self) -> bool {
        self.biases.is_none()
    }

    fn varies_by_head(&self) -> bool {
        self.heads > 1
    }

    fn biases(&self, [_, head, query]: [usize; 3], keys: Range<usize>, biases: &mut [f32]) {
        let row = (head % self.heads * self.queries + query) * self.keys;
        match &self.biases {
            Some(all) => biases.copy_from_slice(&all[row..][keys]),
            None => biases.fill(0.0),
        }
    }
}

/// Each query sees a run of keys, which may be empty.
fn table(cases: &mut Cases, [heads, queries, keys]: [usize; 3]) -> Table {
    let heads = cases.pick(&[1, heads]);
    let hidden = cases.pick(&[f32::NEG_INFINITY, f32::MIN]);
    let reach = cases.size(0..=keys)..keys;
    let mut biases = cases.values(heads * queries * keys);
    for row in biases.chunks_mut(keys.max(1)) {
        row[..reach.start].fill(hidden);
        row[cases.size(reach.start..=reach.end)..].fill(hidden);
    }
    Table { keys, queries, heads, biases: (cases.size(0..=3) > 0).then_some(biases) }
}

fn reference(attention: &Attention, place @ [sample, head, query]: [usize; 3]) -> Vec<f32> {
    let keys = attention.visibility.keys_of(sample, query..query + 1);
    let vector = |operand, at: usize| attention.rows(operand, [sample, head], &(at..at + 1)).0;
    let mut scores = vec![0.0; keys.len()];
    attention.visibility.biases(place, keys.clone(), &mut scores);
    for (score, key) in scores.iter_mut().zip(keys.clone()) {
        let products = vector(QUERIES, query).iter().zip(vector(KEYS, key)).map(|(q, k)| q * k);
        let scaled = products.sum::<f32>() * attention.scale;
        let cap = attention.softcap;
        *score += if cap > 0.0 { cap * (scaled / cap).tanh() } else { scaled };
    }
    scores.extend(attention.sinks.map(|sinks| sinks[head]));
    let largest = scores.iter().copied().fold(f32::MIN, f32::max);
    let sum: f32 = scores.iter().map(|score| (score - largest).exp()).sum();
    let element = |at: usize| {
        let term = |(key, score): (usize, &f32)| (score - largest).exp() * vector(VALUES, key)[at];
        let total: f32 = keys.clone().zip(&scores).map(term).sum();
        if sum == 0.0 && attention.guard != Guard::None { 0.0 } else { total / sum }
    };
    (0..attention.value_width).map(element).collect()
}

#[test]
fn both_methods_match_the_formula_whatever_the_threads() {
    let mut cases = Cases::new(1);
    for _ in 0..60 {
        let samples = cases.size(1..=2);
        let group = cases.size(1..=2);
        let heads = group * cases.size(1..=2);
        let queries = cases.pick(&[1, 1, 2, 5, 17, 48, 70]);
        let keys = cases.pick(&[0, 1, 7, 65, 200]);
        let [width, value_width] = [cases.pick(&[0, 3, 16, 20]), cases.pick(&[1, 7, 32, 70])];
        let mut operand = |group: usize, length: usize, width: usize| {
            let count = heads / group;
            let [head, position] = cases.pick(&[[width, count * width], [length * width, width]]);
            let sample = count * length * width;
            (cases.values(samples * sample), Strides { sample, head, position, group })
        };
        let operands = [
            operand(1, queries, width),
            operand(group, keys, width),
            operand(group, keys, value_width),
        ];
        let sinks = cases.values(heads);
        let attention = Attention {
            sizes: [samples, heads, queries],
            width,
            value_width,
            operands: operands.each_ref().map(|(data, strides)| (&data[..], *strides)),
            scale: cases.pick(&[0.3, 4.0]),
            softcap: cases.pick(&[0.0, 0.0, 1.5]),
            sinks: cases.pick(&[None, None, Some(&sinks[..])]),
            guard: cases.pick(&[Guard::None, Guard::Blind, Guard::Nan]),
            visibility: &table(&mut cases, [heads, queries, keys]),
        };
        let length_first = cases.flip();
        let place = |at: usize| match length_first {
            true => [at / heads / queries, at % heads, at / heads % queries],
            false => [at / heads / queries, at / queries % heads, at % queries],
        };
        let places = (0..samples * heads * queries).map(place);
        let expected = Vec::from_iter(places.flat_map(|place| reference(&attention, place)));
        let run = || {
            let mut y = vec![7.0; expected.len()];
            attention.compute(&mut y, length_first);
            y
        };
        for_each_isa(|| {
            let shared = run();
            assert_close(&shared, &expected, 2e-5, (attention.sizes, keys, width, value_width));
            doppio_threads::parallel_for(2, |_| assert_close(&run(), &shared, 0.0, "one thread"));
        });
    }
}

#[test]
fn only_the_guard_against_nan_turns_it_into_zero() {
    for (guard, expected) in [(Guard::None, f32::NAN), (Guard::Blind, f32::NAN), (Guard::Nan, 0.0)]
    {
        for queries in [1, 20] {
            let strides = Strides { sample: 0, head: 0, position: 0, group: 1 };
            let attention = Attention {
                sizes: [1, 1, queries],
                width: 1,
                value_width: 1,
                operands: [(&[f32::NAN], strides), (&[1.0], strides), (&[2.0], strides)],
                scale: 1.0,
                softcap: 0.0,
                sinks: None,
                guard,
                visibility: &Table { keys: 3, queries, heads: 1, biases: None },
            };
            for_each_isa(|| {
                let mut y = vec![7.0; queries];
                attention.compute(&mut y, false);
                assert_close(&y, &vec![expected; queries], 0.0, guard);
            });
        }
    }
}
