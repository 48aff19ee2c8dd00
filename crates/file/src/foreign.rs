//! Recognising the wrong file, such as what a failed download leaves.

/// How the files begin that people mistake for a model, and what to tell them.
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
    let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let begins_with = |magic: &[u8]| {
        start.get(..magic.len()).is_some_and(|start| start.eq_ignore_ascii_case(magic))
    };
    IMPOSTORS.iter().find(|(magic, _)| begins_with(magic)).map(|&(_, what)| what)
}
