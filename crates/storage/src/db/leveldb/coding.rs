//! The encodings that all of LevelDB's files share.

use anyhow::{Context, Result, ensure};
use prost::encoding::{decode_varint, encode_varint};

/// Sequence numbers have 56 bits.
pub(super) const MAX_SEQUENCE: u64 = (1 << 56) - 1;

const CUT_SHORT: &str = "an entry is cut short";

/// One write: a value for a key, or its deletion.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: Vec<u8>,
    pub(super) sequence: u64,
    pub(super) value: Option<Vec<u8>>,
}

impl Entry {
    /// From a table's key, which ends in a byte for the kind of write and then its sequence number.
    pub(super) fn from_internal_key(internal_key: &[u8], value: &[u8]) -> Result<Self> {
        let (key, suffix) = internal_key.split_last_chunk().context("a key is too short")?;
        ensure!(suffix[0] <= 1, "an entry is of the unknown kind {}", suffix[0]);
        Ok(Self {
            key: key.to_vec(),
            sequence: u64::from_le_bytes(*suffix) >> 8,
            value: (suffix[0] == 1).then(|| value.to_vec()),
        })
    }

    pub(super) fn internal_key(&self) -> Vec<u8> {
        let suffix = self.sequence << 8 | u64::from(self.value.is_some());
        [&self.key[..], &suffix.to_le_bytes()].concat()
    }
}

/// An internal key without its kind and sequence number.
pub(super) fn user_key(internal_key: &[u8]) -> &[u8] {
    &internal_key[..internal_key.len().saturating_sub(8)]
}

/// The CRC-32C of the parts, rotated and offset as LevelDB stores it.
pub(super) fn checksum(parts: [&[u8]; 2]) -> [u8; 4] {
    let crc = parts.into_iter().fold(0, crc32c::crc32c_append);
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// Bytes that are still to be parsed.
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.0.split_off(..usize::try_from(length)?).context(CUT_SHORT)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N as u64)?.try_into()?)
    }

    pub(super) fn varint(&mut self) -> Result<u64> {
        decode_varint(&mut self.0).ok().context(CUT_SHORT)
    }

    /// Bytes after their length.
    pub(super) fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.varint()?;
        self.take(length)
    }
}

pub(super) fn put_varints<const N: usize>(output: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| encode_varint(number, output));
}

pub(super) fn put_string(output: &mut Vec<u8>, bytes: &[u8]) {
    put_varints(output, [bytes.len() as u64]);
    output.extend_from_slice(bytes);
}
