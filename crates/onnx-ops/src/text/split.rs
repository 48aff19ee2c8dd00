//! Cutting strings into pieces, which fill a new last axis.

use regex_lite::Regex;

use super::{regex, texts};
use crate::prelude::*;

register_operator! {
    StringSplit = string_split;
    Tokenizer = tokenizer, domain: "com.microsoft";
}

fn pieces_fact(x: &Fact) -> Fact {
    match x.ranked() {
        Some(dims) => Fact::new(DType::String, dims.iter().cloned().chain([Dim::UNKNOWN])),
        None => Fact::of_type(DType::String),
    }
}

/// Stores the pieces of each string of `x`, with `padding` after those that have fewer than others.
fn store_pieces(x: &Tensor, pieces: &[Vec<&str>], padding: &str, output: &mut Blob) -> Result<()> {
    let width = pieces.iter().map(Vec::len).max().unwrap_or(0);
    let y = output.tensor_mut().resized::<ByteString>(&[x.shape(), &[width]].concat())?;
    for (row, pieces) in y.chunks_exact_mut(width.max(1)).zip(pieces) {
        for (index, target) in row.iter_mut().enumerate() {
            pieces.get(index).unwrap_or(&padding).as_bytes().clone_into(target);
        }
    }
    Ok(())
}

fn string_split(node: &mut Node) -> Result<Vec<Value>> {
    let splits = usize::try_from(node.attr_or("maxsplit", -1i64)?);
    let split = StringSplit {
        delimiter: node.attr_or("delimiter", String::new())?,
        max_pieces: splits.map_or(usize::MAX, |splits| splits + 1),
    };
    Ok(node.run_many(split, &[node.input(0)?], 2))
}

/// `x → pieces, counts`
#[derive(Debug)]
struct StringSplit {
    /// If it is empty, any run of white space is one.
    delimiter: String,
    max_pieces: usize,
}

impl StringSplit {
    fn split<'a>(&self, text: &'a str) -> Vec<&'a str> {
        if !self.delimiter.is_empty() {
            return text.splitn(self.max_pieces, &self.delimiter).collect();
        }
        let mut pieces = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let may_split = pieces.len() + 1 < self.max_pieces;
            let halves = rest.split_once(char::is_whitespace).filter(|_| may_split);
            let (piece, after) = halves.unwrap_or((rest, ""));
            pieces.push(piece);
            rest = after.trim_start();
        }
        pieces
    }
}

impl Routine for StringSplit {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![pieces_fact(inputs[0]), inputs[0].retyped(DType::I64)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let pieces = Vec::from_iter(texts(x)?.into_iter().map(|text| self.split(text)));
        store_pieces(x, &pieces, "", &mut outputs[0])?;
        let counts = Vec::from_iter(pieces.iter().map(|pieces| pieces.len() as i64));
        outputs[1].tensor_mut().assign(x.shape(), &counts)
    }
}

fn tokenizer(node: &mut Node) -> Result<Value> {
    let separators: Vec<String> = node.attr_or("separators", Vec::new())?;
    node.apply(Tokenizer {
        token: node.find_attr::<String>("tokenexp")?.as_deref().map(regex).transpose()?,
        separators: separators.iter().map(|pattern| regex(pattern)).collect::<Result<_>>()?,
        min_characters: node.attr_or("mincharnum", 1)?,
        marks_ends: node.attr_or("mark", false)?,
        padding: node.attr_or("pad_value", String::new())?,
    })
}

/// What scikit-learn's text vectorizers export: the matches of `token`, or what lies between separators.
#[derive(Debug)]
struct Tokenizer {
    token: Option<Regex>,
    separators: Vec<Regex>,
    min_characters: usize,
    marks_ends: bool,
    padding: String,
}

impl Tokenizer {
    fn tokens<'a>(&self, text: &'a str) -> Vec<&'a str> {
        const START_OF_TEXT: &str = "\x02";
        const END_OF_TEXT: &str = "\x03";
        let mut tokens = match &self.token {
            Some(token) => token.find_iter(text).map(|found| found.as_str()).collect(),
            None => vec![text],
        };
        for separator in &self.separators {
            tokens = tokens.iter().flat_map(|token| separator.split(token)).collect();
        }
        tokens.retain(|token| token.chars().count() >= self.min_characters.max(1));
        if self.marks_ends {
            [&[START_OF_TEXT], &tokens[..], &[END_OF_TEXT]].concat()
        } else {
            tokens
        }
    }
}

impl Routine for Tokenizer {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![pieces_fact(inputs[0])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let tokens = Vec::from_iter(texts(x)?.into_iter().map(|text| self.tokens(text)));
        store_pieces(x, &tokens, &self.padding, &mut outputs[0])
    }
}
