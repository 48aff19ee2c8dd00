//! The binary format, one field at a time.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Result, bail};
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::schema::{Kind, Schema};
use crate::{MAX_MESSAGE_DEPTH, MAX_MESSAGES};

pub(crate) enum Value<'a> {
    Varint(u64),
    Fixed32([u8; 4]),
    Fixed64([u8; 8]),
    Bytes(&'a [u8]),
}

pub(crate) enum Fault {
    /// At least this many more bytes were needed.
    Short(u64),
    Malformed,
}

/// The bytes of a message that are still to be read.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn key(&mut self) -> Result<(u32, WireType), Fault> {
        decode_key(&mut self.0).map_err(|_| Fault::Malformed)
    }

    pub(crate) fn value(&mut self, wire_type: WireType) -> Result<Value<'a>, Fault> {
        Ok(match wire_type {
            WireType::Varint => Value::Varint(self.varint()?),
            WireType::ThirtyTwoBit => Value::Fixed32(self.array()?),
            WireType::SixtyFourBit => Value::Fixed64(self.array()?),
            WireType::LengthDelimited => {
                let length = self.varint()?;
                Value::Bytes(self.take(length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return Err(Fault::Malformed),
        })
    }

    fn varint(&mut self) -> Result<u64, Fault> {
        let may_be_cut = self.0.len() < 10;
        decode_varint(&mut self.0)
            .map_err(|_| if may_be_cut { Fault::Short(1) } else { Fault::Malformed })
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        let left = self.0.len() as u64;
        if length > left {
            return Err(Fault::Short(length - left));
        }
        let (taken, rest) = self.0.split_at(length as usize);
        self.0 = rest;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        self.take(N as u64)?.try_into().map_err(|_| Fault::Malformed)
    }

    /// Skips the 32-bit values that follow under the same key: the weights of an init net.
    fn skip_fixed32_run(&mut self, key: u8) {
        let run = self.0.chunks_exact(5).take_while(|field| field[0] == key).count();
        self.0 = &self.0[5 * run..];
    }
}

/// Checks the structure of a message and its limits, before any memory is spent on decoding it.
///
/// Returns the bytes to decode, which differ only for files with a legacy field, and their depth.
pub(crate) fn check<'a>(bytes: &'a [u8], schema: &Schema) -> Result<(Cow<'a, [u8]>, usize)> {
    let checker = Checker::run(bytes, schema)?;
    let mut bytes = Cow::Borrowed(bytes);
    for offset in checker.uuid_keys {
        bytes.to_mut()[offset] = UNKNOWN_KEY;
    }
    Ok((bytes, checker.deepest))
}

/// The message type and number of each field that decoding drops.
pub(crate) fn unknown_fields(bytes: &[u8], schema: &Schema) -> Result<UnknownFields> {
    Ok(Checker::run(bytes, schema)?.unknown_fields)
}

type UnknownFields = BTreeSet<(&'static str, u32)>;

/// Enough for a warning, and a bound on the memory that a damaged file can take.
const MAX_UNKNOWN_FIELDS: usize = 32;

/// Operators once had an integer `uuid` under the number that the string `debug_info` has now.
/// prost refuses such a clash, so the field gets a number that no operator uses.
const UUID_KEY: u8 = 10 << 3;
const UNKNOWN_KEY: u8 = 15 << 3;

struct Checker<'a> {
    file: &'a [u8],
    root: &'a Schema,
    messages: usize,
    deepest: usize,
    uuid_keys: Vec<usize>,
    unknown_fields: UnknownFields,
}

impl<'a> Checker<'a> {
    fn run(file: &'a [u8], root: &'a Schema) -> Result<Self> {
        let mut checker = Self {
            file,
            root,
            messages: 0,
            deepest: 0,
            uuid_keys: Vec::new(),
            unknown_fields: BTreeSet::new(),
        };
        checker.message(file, root, 0)?;
        Ok(checker)
    }

    fn message(&mut self, bytes: &[u8], schema: &Schema, depth: usize) -> Result<()> {
        MAX_MESSAGE_DEPTH.check(depth)?;
        self.deepest = self.deepest.max(depth);
        self.messages += 1;
        MAX_MESSAGES.check(self.messages)?;

        let mut reader = Reader(bytes);
        while !reader.is_empty() {
            let start = reader.0;
            let Ok((number, wire_type)) = reader.key() else {
                return self.malformed(start, "no field starts there");
            };
            let field = schema.field_numbered(number);
            if start[0] == UUID_KEY && schema.name == "OperatorDef" {
                self.uuid_keys.push(self.offset(start));
            } else if let Some(field) = field {
                let packed = field.repeated && wire_type == WireType::LengthDelimited;
                if wire_type != field.kind.wire_type() && !packed {
                    let what = format!("{}.{} has the wrong type", schema.name, field.name);
                    return self.malformed(start, &what);
                }
            } else if self.unknown_fields.len() < MAX_UNKNOWN_FIELDS {
                self.unknown_fields.insert((schema.name, number));
            }
            match (reader.value(wire_type), field.map(|field| field.kind)) {
                (Ok(Value::Bytes(inner)), Some(Kind::Message(schema))) => {
                    self.message(inner, schema, depth + 1)?;
                }
                (Ok(Value::Fixed32(_)), _) if start[0] < 0x80 => reader.skip_fixed32_run(start[0]),
                (Ok(_), _) => {}
                (Err(Fault::Short(missing)), Some(_)) if depth == 0 => bail!(
                    "the {} is truncated: it ends after {} bytes, and at least {missing} more \
                     belong to its last field; copy or download it again",
                    self.root.name,
                    self.file.len(),
                ),
                (Err(_), _) => return self.malformed(start, "a field has an impossible value"),
            }
        }
        Ok(())
    }

    fn offset(&self, at: &[u8]) -> usize {
        at.as_ptr().addr() - self.file.as_ptr().addr()
    }

    fn malformed(&self, at: &[u8], what: &str) -> Result<()> {
        let offset = self.offset(at);
        bail!("it is not a {}, or it is damaged: at byte {offset}, {what}", self.root.name)
    }
}
