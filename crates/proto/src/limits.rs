//! Limits on the definitions that are read.

use doppio_tensor::Limit;

/// The most bytes in a file that is read whole: 8 GiB, or `DOPPIO_MAX_FILE_BYTES`.
pub static MAX_FILE_BYTES: Limit =
    Limit::new("DOPPIO_MAX_FILE_BYTES", 8 << 30, "bytes in one file");

/// The most operators, arguments and other messages in a definition: 4,000,000, or
/// `DOPPIO_MAX_MESSAGES`.
///
/// An empty message takes two bytes in a file and hundreds in memory.
pub static MAX_MESSAGES: Limit =
    Limit::new("DOPPIO_MAX_MESSAGES", 4_000_000, "operators, arguments and other messages");

/// How deep the messages of a definition may nest: 100 as in protobuf, or
/// `DOPPIO_MAX_MESSAGE_DEPTH`.
///
/// A step takes one level and a net three. The ceiling is 400, as each level takes stack.
pub static MAX_MESSAGE_DEPTH: Limit =
    Limit::new("DOPPIO_MAX_MESSAGE_DEPTH", 100, "levels of nested messages").with_ceiling(400);
