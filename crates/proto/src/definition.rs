//! Reading and writing definitions, in binary and text.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use doppio_file::write_atomically;

use crate::schema::Described;
use crate::whole_file::read_file;
use crate::{decode, sniff, text, wire};

/// The two ways to store a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Protobuf's binary format.
    Binary,
    /// Protobuf's text format.
    Text,
}

impl Format {
    /// The format that a file's extension suggests: text for `.pbtxt`, `.prototxt`, `.txtpb`,
    /// `.textproto` and `.txt`, and binary otherwise.
    pub fn from_extension(path: impl AsRef<Path>) -> Self {
        let extension = path.as_ref().extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("pbtxt" | "prototxt" | "txtpb" | "textproto" | "txt") => Self::Text,
            _ => Self::Binary,
        }
    }
}

/// Reading and writing, for every message of this crate.
///
/// ```
/// use doppio_proto::{Definition, NetDef};
///
/// let net = NetDef::from_text(r#"op { type: "Relu" input: "x" output: "y" }"#)?;
/// assert_eq!(NetDef::from_bytes(&net.to_binary())?, net);
/// assert_eq!(NetDef::from_bytes(net.to_text().as_bytes())?, net);
/// # anyhow::Ok(())
/// ```
pub trait Definition: Described {
    /// Reads a file, which may be binary or text.
    ///
    /// # Errors
    /// If the file cannot be read, or is not this kind of definition. The error names the file.
    fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        read_file(path)
            .and_then(|bytes| Self::from_bytes(&bytes))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// Parses either format, told apart by content.
    ///
    /// # Errors
    /// If `bytes` are not this kind of definition. The error says what they are, where known.
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let as_text = || parse_text::<Self>(&sniff::decode_text(bytes));
        let parsed = if sniff::looks_like_text(bytes) {
            // A short binary message can consist of printable bytes, but none that are left over.
            let is_exact = |message: &Self| message.encoded_len() == bytes.len();
            as_text().or_else(|error| Self::from_binary(bytes).ok().filter(is_exact).ok_or(error))
        } else {
            Self::from_binary(bytes).or_else(|error| as_text().map_err(|_| error))
        };
        parsed.map_err(|error| match doppio_file::foreign_format(bytes) {
            Some(what) => anyhow!("it is not a {}: it is {what}", Self::SCHEMA.name),
            None if sniff::looks_like_onnx(bytes) && Self::SCHEMA.name == "NetDef" => {
                error.context("it looks like an ONNX model, where a Caffe2 net is expected")
            }
            None => error,
        })
    }

    /// Parses the binary format. Unknown fields are dropped.
    ///
    /// # Errors
    /// If `bytes` are truncated, damaged or past a limit.
    fn from_binary(bytes: &[u8]) -> Result<Self> {
        decode::decode(bytes)
    }

    /// Parses the text format. Fields of older versions of Caffe2 are understood.
    ///
    /// # Errors
    /// On a syntax error or an unknown field, with its line and column.
    fn from_text(text: &str) -> Result<Self> {
        parse_text(&sniff::decode_text(text.as_bytes()))
    }

    /// The binary format.
    fn to_binary(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// The text format, laid out as protoc prints it.
    fn to_text(&self) -> String {
        text::print(&self.encode_to_vec(), Self::SCHEMA)
    }

    /// Writes a file. An existing one is replaced only once the new one is whole.
    ///
    /// # Errors
    /// If the file cannot be written.
    fn write(&self, path: impl AsRef<Path>, format: Format) -> Result<()> {
        let bytes = match format {
            Format::Binary => self.to_binary(),
            Format::Text => self.to_text().into_bytes(),
        };
        write_atomically(path, |file| Ok(file.write_all(&bytes)?))
    }
}

impl<T: Described> Definition for T {}

/// The fields that [`Definition::from_bytes`] drops from `bytes`, as in `field 12 of NetDef`.
///
/// Only the binary format can have any, as an unknown field in text is an error.
pub fn unknown_fields<T: Definition>(bytes: &[u8]) -> Vec<String> {
    if sniff::looks_like_text(bytes) {
        return Vec::new();
    }
    let fields = wire::unknown_fields(bytes, T::SCHEMA).unwrap_or_default();
    fields.iter().map(|(message, number)| format!("field {number} of {message}")).collect()
}

fn parse_text<T: Definition>(text: &[u8]) -> Result<T> {
    T::from_binary(&text::parse(text, T::SCHEMA)?)
}
