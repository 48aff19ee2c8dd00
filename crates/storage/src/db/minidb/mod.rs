//! Caffe2's own format. Each record is the length of its key and of its value, as little-endian
//! `i32`s, and then the two.

mod append;
mod marker;
mod reader;
mod writer;

pub(super) use reader::Reader;
pub(super) use writer::Writer;
