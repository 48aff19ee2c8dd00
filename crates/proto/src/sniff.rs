//! Telling what a file is from its first bytes.

use std::borrow::Cow;

/// How the files begin that people mistake for a definition, and what to tell them.
const IMPOSTORS: &[(&[u8], &str)] = &[
    (
        b"version https://git-lfs",
        "a Git LFS pointer, which stands in for the real file; fetch that with `git lfs pull`",
    ),
    (b"/annex/objects/", "a git-annex pointer; fetch the real file with `git annex get`"),
    (b"<!doctype", HTML),
    (b"<html", HTML),
    (b"<head", HTML),
    (b"<?xml", "an XML page, probably a server's error message; download the file again"),
    (b"PK\x03\x04", "a zip archive, such as an .npz file or a PyTorch checkpoint"),
    (b"\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x89PNG", "a PNG image"),
    (b"\xff\xd8\xff", "a JPEG image"),
    (b"\x89HDF", "an HDF5 file"),
];
const HTML: &str = "an HTML page, probably the page about the file; download the raw file instead";

/// Says what `bytes` are, if they are a kind of file that often turns up in place of a model:
/// a Git LFS pointer, an HTML page, an archive and the like.
///
/// The phrase completes "it is ...".
pub fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    let start = without_bom(bytes).trim_ascii_start();
    let begins_with = |magic: &[u8]| {
        start.get(..magic.len()).is_some_and(|start| start.eq_ignore_ascii_case(magic))
    };
    IMPOSTORS.iter().find(|(magic, _)| begins_with(magic)).map(|&(_, what)| what)
}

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

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// The contents of a text file as UTF-8, given its byte-order mark, if any.
///
/// Bytes that are not UTF-8 are kept: a comment may be in any encoding.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, [u8]> {
    if !is_utf16(bytes) {
        return Cow::Borrowed(without_bom(bytes));
    }
    let unit = if bytes[0] == 0xff { u16::from_le_bytes } else { u16::from_be_bytes };
    let units: Vec<u16> = bytes[2..].as_chunks().0.iter().copied().map(unit).collect();
    Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
}
