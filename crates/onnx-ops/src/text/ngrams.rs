//! Counting n-grams.
//!
//! The known n-grams form a trie over the tokens' positions in the pool, so a walk from each token
//! finds those of every length that start there.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::prelude::*;
use crate::support::choice::choice;
use crate::support::lists::strings_or_integers;
use crate::support::vocabulary::Vocabulary;

register_operator! {
    TfIdfVectorizer = tf_idf_vectorizer;
}

const ROOT: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weighting {
    Count,
    WeightIfPresent,
    WeightedCount,
}

fn tf_idf_vectorizer(node: &mut Node) -> Result<Value> {
    use Weighting::*;
    let pool = strings_or_integers(node, "pool_strings", "pool_int64s")?;
    let tokens = Vocabulary::new(&pool)?;
    let pool = Vec::from_iter(tokens.find(&pool)?.into_iter().flatten());
    let starts: Vec<usize> = node.attr("ngram_counts")?;
    let indexes: Vec<usize> = node.attr("ngram_indexes")?;

    let mut edges = HashMap::new();
    let mut columns = HashMap::new();
    let mut unused = indexes.iter();
    for (index, &start) in starts.iter().enumerate() {
        let len = index + 1;
        let grams = pool.get(start..starts.get(len).copied().unwrap_or(pool.len()));
        let grams = grams.filter(|grams| grams.len().is_multiple_of(len));
        let grams = grams.with_context(|| format!("`ngram_counts` marks no whole {len}-grams"))?;
        for gram in grams.chunks_exact(len) {
            let end = gram.iter().fold(ROOT, |state, &token| {
                let fresh = edges.len() + 1;
                *edges.entry((state, token)).or_insert(fresh)
            });
            columns.insert(end, *unused.next().context("`ngram_indexes` is too short")?);
        }
    }
    let weightings = [("TF", Count), ("IDF", WeightIfPresent), ("TFIDF", WeightedCount)];
    node.apply(TfIdfVectorizer {
        tokens,
        edges,
        columns,
        width: indexes.iter().max().context("`ngram_indexes` is empty")? + 1,
        lengths: node.attr("min_gram_length")?..=node.attr("max_gram_length")?,
        max_skip: node.attr("max_skip_count")?,
        weighting: choice(node, "mode", &weightings)?,
        weights: node.attr_or("weights", Vec::new())?,
    })
}

#[derive(Debug)]
struct TfIdfVectorizer {
    tokens: Vocabulary,
    /// The state of the trie that a token leads to from another.
    edges: HashMap<(usize, usize), usize>,
    /// The output's column for each state that ends an n-gram.
    columns: HashMap<usize, usize>,
    width: usize,
    lengths: RangeInclusive<usize>,
    max_skip: usize,
    weighting: Weighting,
    /// By column. One that is missing is 1.
    weights: Vec<f32>,
}

impl TfIdfVectorizer {
    fn count(&self, tokens: &[Option<usize>], counts: &mut [f32]) {
        for skip in 0..=self.max_skip.min(tokens.len()) {
            cancellation_point(tokens.len() * ELEMENT_WORK);
            for start in 0..tokens.len() {
                let mut state = ROOT;
                let gram = tokens[start..].iter().step_by(skip + 1);
                for (token, len) in gram.zip(1..=*self.lengths.end()) {
                    let Some(&next) = token.and_then(|token| self.edges.get(&(state, token)))
                    else {
                        break;
                    };
                    state = next;
                    // A single token is the same with any skip.
                    let is_counted = self.lengths.contains(&len) && (len > 1 || skip == 0);
                    if is_counted && let Some(&column) = self.columns.get(&state) {
                        counts[column] += 1.0;
                    }
                }
            }
        }
        if self.weighting == Weighting::WeightIfPresent {
            counts.iter_mut().for_each(|count| *count = count.min(1.0));
        }
        if self.weighting != Weighting::Count {
            counts.iter_mut().zip(&self.weights).for_each(|(count, weight)| *count *= weight);
        }
    }
}

impl Routine for TfIdfVectorizer {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match inputs[0].ranked() {
            Some([rows, _]) => Fact::new(DType::F32, [rows.clone(), self.width.into()]),
            Some(_) => Fact::new(DType::F32, [self.width]),
            None => Fact::of_type(DType::F32),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let (shape, len) = match *x.shape() {
            [] | [_] => (vec![self.width], x.len()),
            [rows, len] => (vec![rows, self.width], len),
            _ => bail!("expected a vector or rows of tokens, found {x}"),
        };
        let y = outputs[0].tensor_mut().resized::<f32>(&shape)?;
        y.fill(0.0);
        let tokens = self.tokens.find(x)?;
        for (tokens, counts) in tokens.chunks_exact(len.max(1)).zip(y.chunks_exact_mut(self.width))
        {
            self.count(tokens, counts);
        }
        Ok(())
    }
}
