//! Binary to text, laid out as protoc prints it.

use std::fmt::{self, Display, LowerExp, Write};

use prost::encoding::WireType;

use crate::schema::{Field, Kind, Schema};
use crate::wire::{Reader, Value};

/// Translates a message that prost has just encoded.
pub(crate) fn print(bytes: &[u8], schema: &Schema) -> String {
    let mut out = String::new();
    message(&mut out, bytes, schema, 0).expect("a message matches its own schema");
    out
}

fn message(out: &mut String, bytes: &[u8], schema: &Schema, depth: usize) -> fmt::Result {
    let mut reader = Reader(bytes);
    while !reader.is_empty() {
        let (number, wire_type) = reader.key().map_err(|_| fmt::Error)?;
        let field = schema.field_numbered(number).ok_or(fmt::Error)?;
        let element_type = field.kind.wire_type();
        match reader.value(wire_type).map_err(|_| fmt::Error)? {
            Value::Bytes(packed) if element_type != WireType::LengthDelimited => {
                let mut elements = Reader(packed);
                while let Ok(element) = elements.value(element_type) {
                    line(out, field, element, depth)?;
                }
            }
            value => line(out, field, value, depth)?,
        }
    }
    Ok(())
}

fn line(out: &mut String, field: &Field, value: Value, depth: usize) -> fmt::Result {
    let indent = std::iter::repeat_n("  ", depth);
    out.extend(indent.clone());
    out.push_str(field.name);
    if let (Value::Bytes(bytes), Kind::Message(schema)) = (&value, field.kind) {
        out.push_str(" {\n");
        message(out, bytes, schema, depth + 1)?;
        out.extend(indent);
        return out.write_str("}\n");
    }

    out.push_str(": ");
    match (value, field.kind) {
        (Value::Varint(value), Kind::Bool) => write!(out, "{}", value != 0),
        (Value::Varint(value), Kind::Enum(names)) => {
            match names.iter().find(|&&(_, number)| number == value as i32) {
                Some((name, _)) => out.write_str(name),
                None => write!(out, "{}", value as i32),
            }
        }
        (Value::Varint(value), _) => write!(out, "{}", value as i64),
        (Value::Fixed32(bytes), _) => float(out, f32::from_le_bytes(bytes), 1e9),
        (Value::Fixed64(bytes), _) => float(out, f64::from_le_bytes(bytes), 1e15),
        (Value::Bytes(bytes), _) => string(out, bytes),
    }?;
    out.write_char('\n')
}

/// The shortest digits that read back exactly, with an exponent as C's `%g` would have one.
fn float<T>(out: &mut String, value: T, exponent_from: f64) -> fmt::Result
where
    T: Copy + Display + LowerExp + Into<f64>,
{
    let magnitude = value.into().abs();
    if magnitude.is_nan() {
        return out.write_str("nan");
    }
    let has_exponent = (magnitude != 0.0 && magnitude < f64::from(1e-4_f32))
        || (magnitude.is_finite() && magnitude >= exponent_from);
    if !has_exponent {
        return write!(out, "{value}");
    }
    let scientific = format!("{value:e}");
    let (digits, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
    write!(out, "{digits}e{:+03}", exponent.parse::<i32>().map_err(|_| fmt::Error)?)
}

fn string(out: &mut String, bytes: &[u8]) -> fmt::Result {
    out.push('"');
    for &byte in bytes {
        match byte {
            b'\n' | b'\r' | b'\t' | b' '..=b'~' => out.extend(byte.escape_ascii().map(char::from)),
            _ => write!(out, "\\{byte:03o}")?,
        }
    }
    out.write_char('"')
}
