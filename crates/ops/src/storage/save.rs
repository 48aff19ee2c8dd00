//! The operators that write checkpoints.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::blob_serialization_options::FloatFormat;
use doppio_proto::{Definition, SerializationOptions};
use doppio_storage::__private::{Encoding, Location, check_distinct, strip_through, write_blob};
use doppio_storage::DbWriter;
use regex_lite::Regex;

use super::location;

struct Saver {
    location: Location,
    /// For each input, the name to store it under, and how.
    blobs: Vec<(String, Encoding)>,
}

impl Saver {
    fn new(cx: &OpContext) -> Result<Self> {
        let inputs = &cx.def().input;
        let prefix = cx.arg_or("strip_prefix", String::new())?;
        let mut names: Vec<String> = cx.arg_or("blob_name_overrides", Vec::new())?;
        if names.is_empty() {
            names.extend(inputs.iter().map(|name| strip_through(name, &prefix).to_owned()));
        } else {
            ensure!(prefix.is_empty(), "give `strip_prefix` or `blob_name_overrides`, not both");
            let expected = inputs.len();
            let found = names.len();
            ensure!(expected == found, "expected {expected} `blob_name_overrides`, found {found}");
        }
        check_distinct(&names)?;

        let (rules, default) = encodings(cx)?;
        let with_encoding = |name: String| {
            let rule = rules.iter().find(|(pattern, _)| pattern.is_match(&name));
            (name, rule.map_or(default, |&(_, encoding)| encoding))
        };
        Ok(Self {
            location: location::of(cx)?,
            blobs: names.into_iter().map(with_encoding).collect(),
        })
    }

    fn save(&self, db: &str, io: &Io) -> Result<()> {
        let (path, db_type) = self.location.resolve(db, io.context().workspace())?;
        let mut writer = DbWriter::create(path, db_type)?;
        for (index, (name, encoding)) in self.blobs.iter().enumerate() {
            write_blob(&mut writer, name, io.input_blob(index)?, *encoding)
                .with_context(|| format!("cannot save blob `{}`", io.input_name(index)))?;
        }
        writer.commit()
    }
}

/// The encodings for names that match a pattern, and the one for the rest.
fn encodings(cx: &OpContext) -> Result<(Vec<(Regex, Encoding)>, Encoding)> {
    let encoding = |chunk_size: i64, bfloat16| {
        ensure!(chunk_size >= -1, "expected a `chunk_size` of at least -1, found {chunk_size}");
        let chunk_size = NonZeroUsize::new(usize::try_from(chunk_size).unwrap_or(usize::MAX));
        Ok(Encoding { chunk_size: chunk_size.unwrap_or(Encoding::default().chunk_size), bfloat16 })
    };
    let options = SerializationOptions::from_binary(&cx.arg_or("options", Vec::<u8>::new())?)
        .context("argument `options`")?;
    let mut rules = Vec::new();
    for rule in &options.options {
        let pattern = Some(rule.blob_name_regex()).filter(|pattern| !pattern.is_empty());
        let whole_name = format!("^(?:{})$", pattern.unwrap_or(".*"));
        let bfloat16 = rule.float_format() == FloatFormat::FloatBfloat16;
        rules.push((
            Regex::new(&whole_name).with_context(|| format!("pattern `{whole_name}`"))?,
            encoding(rule.chunk_size(), bfloat16)?,
        ));
    }
    // Caffe2's argument and its options give 0 and -1 opposite meanings.
    let chunk_size = match cx.arg_or("chunk_size", -1)? {
        -1 => 0,
        0 => -1,
        other => other,
    };
    Ok((rules, encoding(chunk_size, false)?))
}

fn save_op(cx: &OpContext) -> Result<impl Operator + use<>> {
    let saver = Saver::new(cx)?;
    let db: String = cx.required_arg("db")?;
    Ok(move |io: &mut Io| saver.save(&db, io))
}

fn checkpoint_op(cx: &OpContext) -> Result<impl Operator + use<>> {
    let saver = Saver::new(cx)?;
    let pattern: String = cx.required_arg("db")?;
    let every = cx.arg_or("every", 1_i64)?;
    ensure!(every > 0, "argument `every`: expected a positive integer, found {every}");
    // A bad pattern must not wait for hours of training to show itself.
    format_iteration(&pattern, 0)?;
    Ok(move |io: &mut Io| {
        let iteration = io.input(0)?.item::<i64>()?;
        if iteration % every != 0 {
            return Ok(());
        }
        saver.save(&format_iteration(&pattern, iteration)?, io)
    })
}

/// Fills in `printf`'s decimal conversions, such as `%d` and `%05lld`.
fn format_iteration(pattern: &str, iteration: i64) -> Result<String> {
    let mut name = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('%') {
        name += before;
        if let Some(after) = after.strip_prefix('%') {
            name.push('%');
            rest = after;
            continue;
        }
        let conversion = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &after[..after.len() - conversion.len()];
        let width = if digits.is_empty() { Some(0) } else { digits.parse::<u8>().ok() };
        let after = conversion.trim_start_matches(['l', 'z']).strip_prefix(['d', 'i', 'u']);
        let (Some(width), Some(after)) = (width.map(usize::from), after) else {
            bail!("argument `db`: expected a pattern like `model_%05d`, found `{pattern}`");
        };
        name += &match digits.starts_with('0') {
            true => format!("{iteration:0width$}"),
            false => format!("{iteration:width$}"),
        };
        rest = after;
    }
    Ok(name + rest)
}

const ARGS: [(&str, &str); 4] = [
    ("strip_prefix", "Drop each name's start, up to and including this text."),
    ("blob_name_overrides", "The names to store the inputs under."),
    ("chunk_size", "Elements in a record; 0 for one record a tensor. Default: 1,000,000."),
    ("options", "A serialized `SerializationOptions`: chunk size and `bfloat16`, by name."),
];

register_operator! {
    /// Writes its inputs to a database, which replaces any old one only once it is whole.
    Save = save_op, inputs: 1.., outputs: 0,
        args: [("db", "The database's path.")], args: location::ARGS, args: ARGS;
    /// A `Save` that runs when its first input, an `int64` iteration count, is a multiple of `every`.
    Checkpoint = checkpoint_op, inputs: 1.., outputs: 0,
        args: [
            ("db", "The database's path. `%d` or `%05d` in it stands for the iteration."),
            ("every", "Iterations between checkpoints. Default: 1."),
        ],
        args: location::ARGS, args: ARGS;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_filled_in_as_printf_does() {
        let cases = [("a", "a"), ("%d", "42"), ("a_%05lld.db", "a_00042.db"), ("%%%3i", "% 42")];
        for (pattern, name) in cases {
            assert_eq!(format_iteration(pattern, 42).unwrap(), name);
        }
        for pattern in ["%s", "%", "%999999999d"] {
            assert!(format_iteration(pattern, 42).is_err(), "{pattern}");
        }
    }
}
