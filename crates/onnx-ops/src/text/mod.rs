//! Operators on strings, which hold UTF-8.

mod ngrams;
mod split;

use std::collections::HashSet;

use regex_lite::Regex;

use crate::prelude::*;
use crate::support::buffers::collect;
use crate::support::choice::choice;
use crate::support::elementwise::{broadcast, broadcast_fact, combine};
use crate::support::sizes::of_rank;

register_operator! {
    StringConcat = |node| node.apply(StringConcat), inputs: 2;
    RegexFullMatch = regex_full_match;
    StringNormalizer = string_normalizer;
}

fn texts(x: &Tensor) -> Result<Vec<&str>> {
    let decode = |(index, bytes)| {
        str::from_utf8(bytes).with_context(|| format!("string {index} is not UTF-8"))
    };
    x.data::<ByteString>()?.iter().map(Vec::as_slice).enumerate().map(decode).collect()
}

fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).with_context(|| format!("the regular expression {pattern:?}"))
}

#[derive(Debug)]
struct StringConcat;

impl Routine for StringConcat {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![broadcast_fact(inputs[0], inputs[1])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let a = inputs.tensor(0)?;
        let b = inputs.tensor(1)?;
        let layout = broadcast(a, b)?;
        let y = outputs[0].tensor_mut().resized::<ByteString>(&layout.shape)?;
        let heads = collect(a.data::<ByteString>()?.iter().map(Vec::as_slice))?;
        let tails = collect(b.data::<ByteString>()?.iter().map(Vec::as_slice))?;
        y.swap_with_slice(&mut combine(&layout, &heads, &tails, |head, tail| {
            [head, tail].concat()
        })?);
        Ok(())
    }
}

fn regex_full_match(node: &mut Node) -> Result<Value> {
    let pattern: String = node.attr("pattern")?;
    // A pattern that is whole by itself cannot close the group around it.
    regex(&pattern)?;
    node.apply(RegexFullMatch(regex(&format!(r"\A(?:{pattern})\z"))?))
}

#[derive(Debug)]
struct RegexFullMatch(Regex);

impl Routine for RegexFullMatch {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(DType::Bool)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let matches = outputs[0].tensor_mut().resized::<bool>(x.shape())?;
        for (matches, text) in matches.iter_mut().zip(texts(x)?) {
            cancellation_point(text.len() * ELEMENT_WORK);
            *matches = self.0.is_match(text);
        }
        Ok(())
    }
}

type Recase = fn(&str) -> String;

fn string_normalizer(node: &mut Node) -> Result<Value> {
    let actions: [(_, Recase); 3] =
        [("NONE", str::to_owned), ("LOWER", str::to_lowercase), ("UPPER", str::to_uppercase)];
    let is_case_sensitive = node.attr_or("is_case_sensitive", false)?;
    let comparable: Recase = if is_case_sensitive { str::to_owned } else { str::to_lowercase };
    let stop_words: Vec<String> = node.attr_or("stopwords", Vec::new())?;
    node.apply(StringNormalizer {
        stop_words: stop_words.iter().map(|word| comparable(word)).collect(),
        comparable,
        recase: choice(node, "case_change_action", &actions)?,
    })
}

/// Drops stop words and changes the case of the rest, by Unicode's rules whatever the locale.
#[derive(Debug)]
struct StringNormalizer {
    stop_words: HashSet<String>,
    comparable: Recase,
    recase: Recase,
}

impl Routine for StringNormalizer {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![of_rank(DType::String, inputs[0].rank())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        ensure!(matches!(x.shape(), [_] | [1, _]), "expected one row of strings, found {x}");
        let kept = texts(x)?
            .into_iter()
            .filter(|word| !self.stop_words.contains(&(self.comparable)(word)));
        let mut words = Vec::from_iter(kept.map(|word| (self.recase)(word).into_bytes()));
        words.resize(words.len().max(1), ByteString::new());
        outputs[0].tensor_mut().assign(&[1, words.len()][2 - x.rank()..], &words)
    }
}
