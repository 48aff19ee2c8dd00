//! Telling text from binary by a file's first bytes, and decoding that text.

use std::borrow::Cow;

/// An ONNX model starts with its small IR version, and then its producer's name or its graph.
pub(crate) fn looks_like_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..=20, 0x12 | 0x3a, ..])
}

/// Field keys and short lengths are control characters, which text does not have, apart from the
/// escape that starts a terminal's colour code.
pub(crate) fn looks_like_text(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !b"\t\n\x0c\r\x1b".contains(byte);
    is_utf16(bytes) || !bytes.iter().take(4096).any(is_control)
}

fn is_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The contents of a text file as UTF-8, given its byte-order mark, if any.
///
/// Bytes that are not UTF-8 are kept: a comment may be in any encoding.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, [u8]> {
    if !is_utf16(bytes) {
        return Cow::Borrowed(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    }
    let unit = if bytes[0] == 0xff { u16::from_le_bytes } else { u16::from_be_bytes };
    let units: Vec<u16> = bytes[2..].as_chunks().0.iter().copied().map(unit).collect();
    Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
}
