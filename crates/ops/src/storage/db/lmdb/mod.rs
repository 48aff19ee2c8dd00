//! LMDB's file format, as 64-bit little-endian machines write it.
//!
//! The C library maps the file and trusts it, so a truncated or damaged one crashes the process.
//! Reading in order and writing from scratch need little of the format, and are done here instead.
//!
//! The file is a B+ tree of pages. Two meta pages come first, and the newer one names the root. A
//! page has a header, then the offsets of its nodes, and the nodes themselves at its end. A value
//! too large for a leaf fills consecutive overflow pages.

mod reader;
mod writer;

pub(super) use reader::Reader;
pub(super) use writer::Writer;

const MAGIC: u32 = 0xBEEF_C0DE;
const VERSION: u32 = 1;
const NO_PAGE: u64 = u64::MAX;

/// A page's header: its number (8 bytes), padding, flags, and the bounds of its free space.
mod page {
    pub(super) const FLAGS: usize = 10;
    pub(super) const FREE_START: usize = 12;
    pub(super) const FREE_END: usize = 14;
    /// An overflow page has the length of its run here, and no free space.
    pub(super) const RUN_LENGTH: usize = 12;
    pub(super) const HEADER: usize = 16;

    pub(super) const BRANCH: u16 = 1;
    pub(super) const LEAF: u16 = 2;
    pub(super) const OVERFLOW: u16 = 4;
    pub(super) const META: u16 = 8;
}

/// The fields of a meta page.
mod meta {
    pub(super) const MAGIC: usize = 16;
    pub(super) const VERSION: usize = 20;
    pub(super) const MAP_SIZE: usize = 32;
    pub(super) const PAGE_SIZE: usize = 40;
    pub(super) const FREE_LIST_FLAGS: usize = 44;
    pub(super) const FREE_LIST_ROOT: usize = 80;
    pub(super) const DEPTH: usize = 94;
    pub(super) const BRANCH_PAGES: usize = 96;
    pub(super) const LEAF_PAGES: usize = 104;
    pub(super) const OVERFLOW_PAGES: usize = 112;
    pub(super) const ENTRIES: usize = 120;
    pub(super) const ROOT: usize = 128;
    pub(super) const LAST_PAGE: usize = 136;
    pub(super) const TRANSACTION: usize = 144;
    pub(super) const SIZE: usize = 152;
}

/// A node's header. Its first six bytes are a child's page in a branch, and the value's length and
/// the flags in a leaf. The key follows the header, and the value follows the key.
mod node {
    pub(super) const FLAGS: usize = 4;
    pub(super) const KEY_LENGTH: usize = 6;
    pub(super) const HEADER: usize = 8;

    /// The value is the number of the first overflow page.
    pub(super) const OVERFLOWS: u16 = 1;
}
