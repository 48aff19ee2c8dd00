//! Text to binary.

use std::str::FromStr;

use anyhow::{Error, Result};
use prost::encoding::{encode_key, encode_varint};

use super::legacy;
use super::scanner::Scanner;
use crate::MAX_MESSAGE_DEPTH;
use crate::schema::{Field, Kind, Schema};

/// A length is written after its contents are, into a varint padded to this many bytes.
const LENGTH_BYTES: usize = 6;

/// Translates a message from text to the binary format.
pub(crate) fn parse(text: &[u8], schema: &Schema) -> Result<Vec<u8>> {
    let mut parser = Parser { scanner: Scanner::new(text), out: Vec::new() };
    parser.fields(schema, 0)?;
    if parser.scanner.peek().is_some() {
        return Err(parser.expected("a field name"));
    }
    Ok(parser.out)
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    out: Vec<u8>,
}

impl Parser<'_> {
    /// Reads fields up to a token that is not a name.
    fn fields(&mut self, schema: &Schema, depth: usize) -> Result<()> {
        let mut seen = 0_u64;
        loop {
            let start = self.scanner.position();
            let name = self.scanner.word();
            if name.is_empty() {
                return Ok(());
            }
            if let Some(field) = schema.field_named(name) {
                if !field.repeated && seen & (1 << field.number) != 0 {
                    let message =
                        format!("`{}` is given twice in this {}", field.name, schema.name);
                    return Err(self.scanner.error(start, message));
                }
                seen |= 1 << field.number;
                self.values(field, depth)?;
            } else if let Some(field) = legacy::renamed_field(schema, name) {
                self.values(field, depth)?;
            } else if legacy::is_removed_field(schema, name) {
                self.skip_scalar()?;
            } else if self.scanner.peek().is_none() && depth > 0 {
                return Ok(()); // The name is cut short, which the caller reports.
            } else {
                return Err(self.scanner.error(start, unknown_field(schema, name)));
            }
            _ = self.scanner.eat(b',') || self.scanner.eat(b';');
        }
    }

    /// Reads what follows a field's name: one value, or a list in brackets.
    fn values(&mut self, field: &Field, depth: usize) -> Result<()> {
        if !self.scanner.eat(b':') && !matches!(field.kind, Kind::Message(_)) {
            return Err(self.expected(&format!("a `:` after `{}`", field.name)));
        }
        if !(field.repeated && self.scanner.eat(b'[')) {
            return self.value(field, depth);
        }
        while !self.scanner.eat(b']') {
            self.value(field, depth)?;
            if !self.scanner.eat(b',') && self.scanner.peek() != Some(b']') {
                return Err(self.expected("a `,` or `]`"));
            }
        }
        Ok(())
    }

    fn value(&mut self, field: &Field, depth: usize) -> Result<()> {
        encode_key(field.number, field.kind.wire_type(), &mut self.out);
        match field.kind {
            Kind::Message(schema) => {
                self.with_length(|this| this.message(field, schema, depth + 1))
            }
            Kind::String | Kind::Bytes => self.with_length(|this| this.string(field)),
            _ => {
                let start = self.scanner.position();
                let word = self.scanner.signed_word();
                let word = str::from_utf8(&word).unwrap_or_default();
                encode_number(field, word, &mut self.out).ok_or_else(|| {
                    let expected = format!("{} for `{}`", describe(field.kind), field.name);
                    self.scanner.expected(start, expected)
                })
            }
        }
    }

    fn message(&mut self, field: &Field, schema: &Schema, depth: usize) -> Result<()> {
        let start = self.scanner.position();
        let close = if self.scanner.eat(b'{') {
            b'}'
        } else if self.scanner.eat(b'<') {
            b'>'
        } else {
            return Err(self.expected(&format!("a `{{` after `{}`", field.name)));
        };
        MAX_MESSAGE_DEPTH.check(depth).map_err(|error| self.scanner.error(start, error))?;
        self.fields(schema, depth)?;
        match self.scanner.peek() {
            None => Err(self.scanner.truncated(start, format!("this `{}` is closed", field.name))),
            Some(_) if self.scanner.eat(close) => Ok(()),
            Some(_) => Err(self.expected(&format!("a field name or `{}`", char::from(close)))),
        }
    }

    fn string(&mut self, field: &Field) -> Result<()> {
        let start = self.scanner.position();
        let written = self.out.len();
        if !self.scanner.at_string() {
            return Err(self.expected(&format!("a string in straight quotes for `{}`", field.name)));
        }
        self.scanner.strings(&mut self.out)?;
        if matches!(field.kind, Kind::String) && str::from_utf8(&self.out[written..]).is_err() {
            return Err(self.scanner.error(start, format!("this `{}` is not UTF-8", field.name)));
        }
        Ok(())
    }

    fn skip_scalar(&mut self) -> Result<()> {
        if !self.scanner.eat(b':') {
            return Err(self.expected("a `:`"));
        }
        if self.scanner.signed_word().is_empty() {
            self.scanner.strings(&mut Vec::new())?;
        }
        Ok(())
    }

    /// Puts the length of what `write` appends before it.
    fn with_length(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.out.extend([0; LENGTH_BYTES]);
        let start = self.out.len();
        write(self)?;
        let length = (self.out.len() - start) as u64;
        for (index, byte) in self.out[start - LENGTH_BYTES..start].iter_mut().enumerate() {
            let continues = if index + 1 < LENGTH_BYTES { 0x80 } else { 0 };
            *byte = (length >> (7 * index)) as u8 & 0x7f | continues;
        }
        Ok(())
    }

    fn expected(&mut self, what: &str) -> Error {
        let position = self.scanner.position();
        self.scanner.expected(position, what)
    }
}

fn unknown_field(schema: &Schema, name: &[u8]) -> String {
    let name = String::from_utf8_lossy(&name[..name.len().min(40)]);
    let names = schema.fields.iter().map(|field| field.name);
    let nearest = doppio_spelling::likely_name(&name, names.clone());
    let hint = match (schema.name, &*name, nearest) {
        ("NetDef", "network" | "execution_step", _) => "this looks like a plan, not a net".into(),
        ("PlanDef", "op" | "external_input", _) => "this looks like a net, not a plan".into(),
        ("NetDef", "layer" | "layers" | "input", _) => {
            "this looks like a model of Caffe, not of Caffe2".into()
        }
        (.., Some(nearest)) => format!("did you mean `{nearest}`?"),
        _ => format!("its fields are {}", names.collect::<Vec<_>>().join(", ")),
    };
    format!("{} has no field `{name}`; {hint}", schema.name)
}

fn describe(kind: Kind) -> String {
    match kind {
        Kind::Bool => "true or false".into(),
        Kind::Int32 => "a 32-bit integer".into(),
        Kind::Int64 => "a 64-bit integer".into(),
        Kind::Uint32 => "an unsigned 32-bit integer".into(),
        Kind::Enum(values) => {
            let names: Vec<_> = values.iter().map(|&(name, _)| name).collect();
            format!("one of {}", names.join(", "))
        }
        _ => "a number".into(),
    }
}

fn encode_number(field: &Field, word: &str, out: &mut Vec<u8>) -> Option<()> {
    let value: i64 = match field.kind {
        Kind::Float => return float::<f32>(word).map(|value| out.extend(value.to_le_bytes())),
        Kind::Double => return float::<f64>(word).map(|value| out.extend(value.to_le_bytes())),
        Kind::Bool => match word {
            "true" | "True" | "t" => 1,
            "false" | "False" | "f" => 0,
            _ => integer(word).filter(|number| matches!(number, 0 | 1))?,
        },
        Kind::Enum(values) => {
            let named = values.iter().find(|&&(name, _)| name == word);
            named.map(|&(_, value)| value).or_else(|| integer(word))?.into()
        }
        Kind::Int32 => integer::<i32>(word).or_else(|| legacy::enum_value(field, word))?.into(),
        Kind::Uint32 => integer::<u32>(word)?.into(),
        _ => integer(word)?,
    };
    encode_varint(value as u64, out);
    Some(())
}

fn float<T: FromStr>(word: &str) -> Option<T> {
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F'])?.parse().ok())
}

/// Parses an integer as C writes it: in decimal, hexadecimal or octal.
fn integer<T: TryFrom<i128>>(word: &str) -> Option<T> {
    let (sign, digits) = word.strip_prefix('-').map_or((1, word), |digits| (-1, digits));
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
        [b'0', _, ..] => (8, digits),
        _ => (10, digits),
    };
    T::try_from(sign * i128::from(u64::from_str_radix(digits, radix).ok()?)).ok()
}
