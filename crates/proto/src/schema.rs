//! Static descriptions of the messages, for the code that treats them all alike.
//!
//! The tables themselves are generated from `caffe2.proto`.

use prost::Message;
use prost::encoding::WireType;

/// A message with a [`Schema`]. It is not exported, which seals `Definition`.
pub trait Described: Message + Default + 'static {
    const SCHEMA: &'static Schema;
}

/// The fields of one message type.
pub struct Schema {
    pub(crate) name: &'static str,
    pub(crate) fields: &'static [Field],
}

pub(crate) struct Field {
    pub(crate) name: &'static str,
    pub(crate) number: u32,
    pub(crate) kind: Kind,
    pub(crate) repeated: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Bool,
    Int32,
    Int64,
    Uint32,
    Float,
    Double,
    String,
    Bytes,
    Enum(&'static [(&'static str, i32)]),
    Message(&'static Schema),
}

impl Schema {
    pub(crate) fn field_named(&self, name: &[u8]) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name.as_bytes() == name)
    }

    pub(crate) fn field_numbered(&self, number: u32) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.number == number)
    }
}

impl Field {
    pub(crate) const fn single(name: &'static str, number: u32, kind: Kind) -> Self {
        Self { name, number, kind, repeated: false }
    }

    pub(crate) const fn repeated(name: &'static str, number: u32, kind: Kind) -> Self {
        Self { name, number, kind, repeated: true }
    }
}

impl Kind {
    /// How one value is encoded.
    pub(crate) fn wire_type(self) -> WireType {
        match self {
            Self::Bool | Self::Int32 | Self::Int64 | Self::Uint32 | Self::Enum(_) => {
                WireType::Varint
            }
            Self::Float => WireType::ThirtyTwoBit,
            Self::Double => WireType::SixtyFourBit,
            Self::String | Self::Bytes | Self::Message(_) => WireType::LengthDelimited,
        }
    }
}
