//! The file format of LMDB 0.9, as 64-bit little-endian machines write it.
//!
//! The file is a copy-on-write B+ tree of pages. Two meta pages come first, and the newer one names
//! the root. A page has a header, then the offsets of its nodes, and the nodes themselves at its end.
//! A value too large for a leaf fills consecutive overflow pages. A second tree, the free list, maps
//! each transaction to the pages that it replaced.

use anyhow::{Context, Result, bail, ensure};

pub(super) const MAGIC: u32 = 0xBEEF_C0DE;
pub(super) const VERSION: u32 = 1;
pub(super) const NO_PAGE: u64 = u64::MAX;
pub(super) const META_PAGES: u64 = 2;
pub(super) const MAX_KEY_LENGTH: usize = 511;
pub(super) const MAX_DEPTH: usize = 32;

pub(super) const DAMAGED: &str = "the LMDB is damaged";
pub(super) const UNSUPPORTED: &str =
    "an LMDB with named databases or duplicate keys is not supported";

/// A page's header: its number (8 bytes), padding, flags, and the bounds of its free space.
pub(super) mod page {
    pub(in crate::db::lmdb) const FLAGS: usize = 10;
    pub(in crate::db::lmdb) const FREE_START: usize = 12;
    pub(in crate::db::lmdb) const FREE_END: usize = 14;
    /// An overflow page has the length of its run here, and no free space.
    pub(in crate::db::lmdb) const RUN_LENGTH: usize = 12;
    pub(in crate::db::lmdb) const HEADER: usize = 16;

    pub(in crate::db::lmdb) const BRANCH: u16 = 1;
    pub(in crate::db::lmdb) const LEAF: u16 = 2;
    pub(in crate::db::lmdb) const OVERFLOW: u16 = 4;
    pub(in crate::db::lmdb) const META: u16 = 8;
}

/// The fields of a meta page.
pub(super) mod meta {
    pub(in crate::db::lmdb) const MAGIC: usize = 16;
    pub(in crate::db::lmdb) const VERSION: usize = 20;
    pub(in crate::db::lmdb) const MAP_SIZE: usize = 32;
    pub(in crate::db::lmdb) const PAGE_SIZE: usize = 40;
    pub(in crate::db::lmdb) const FREE_LIST_FLAGS: usize = 44;
    pub(in crate::db::lmdb) const FREE_LIST_DEPTH: usize = 46;
    pub(in crate::db::lmdb) const FREE_LIST_ROOT: usize = 80;
    pub(in crate::db::lmdb) const FLAGS: usize = 92;
    pub(in crate::db::lmdb) const DEPTH: usize = 94;
    pub(in crate::db::lmdb) const BRANCH_PAGES: usize = 96;
    pub(in crate::db::lmdb) const LEAF_PAGES: usize = 104;
    pub(in crate::db::lmdb) const OVERFLOW_PAGES: usize = 112;
    pub(in crate::db::lmdb) const ENTRIES: usize = 120;
    pub(in crate::db::lmdb) const ROOT: usize = 128;
    pub(in crate::db::lmdb) const LAST_PAGE: usize = 136;
    pub(in crate::db::lmdb) const TRANSACTION: usize = 144;
    pub(in crate::db::lmdb) const SIZE: usize = 152;

    /// The flags of a tree that choose its order of keys, and allow duplicates.
    pub(in crate::db::lmdb) const KEY_FLAGS: u16 = 0x7e;
    pub(in crate::db::lmdb) const INTEGER_KEYS: u16 = 8;
}

/// A node's header. Its first six bytes are a child's page in a branch, and the value's length and
/// the flags in a leaf. The key follows the header, and the value follows the key.
pub(super) mod node {
    pub(in crate::db::lmdb) const FLAGS: usize = 4;
    pub(in crate::db::lmdb) const KEY_LENGTH: usize = 6;
    pub(in crate::db::lmdb) const HEADER: usize = 8;

    /// The value is the number of the first overflow page.
    pub(in crate::db::lmdb) const OVERFLOWS: u16 = 1;
}

/// The library expects any two nodes to fit in a page.
pub(super) const fn max_node_size(page_size: usize) -> usize {
    (page_size - page::HEADER) / 2 - 2
}

fn slice(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    bytes.get(start..).and_then(|rest| rest.get(..length)).context(DAMAGED)
}

pub(super) fn integer(bytes: &[u8], start: usize, length: usize) -> Result<u64> {
    let mut word = [0; 8];
    word[..length].copy_from_slice(slice(bytes, start, length)?);
    Ok(u64::from_le_bytes(word))
}

pub(super) fn short(bytes: &[u8], start: usize) -> Result<u16> {
    Ok(integer(bytes, start, 2)? as u16)
}

/// Where a file that starts with these bytes has the magic number, if it is an LMDB of any kind.
///
/// It follows the header of page zero, whose size depends on the version and the machine.
fn find_magic(start: &[u8]) -> Option<usize> {
    let (words, _) = start.as_chunks::<4>();
    let is_magic = |word: &[u8; 4]| [MAGIC.to_le_bytes(), MAGIC.to_be_bytes()].contains(word);
    let index = words.iter().take(8).position(is_magic)?;
    (words[0] == [0; 4]).then_some(4 * index)
}

/// Whether a file that starts with these bytes is an LMDB, even one that cannot be read here.
pub(in crate::db) fn is_lmdb(start: &[u8]) -> bool {
    find_magic(start).is_some()
}

/// Names the format of an LMDB that cannot be read here. Anything else passes.
pub(in crate::db) fn check_version(start: &[u8]) -> Result<()> {
    let Some(magic) = find_magic(start) else { return Ok(()) };
    let is_little_endian = integer(start, magic, 4)? == u64::from(MAGIC);
    match integer(start, magic + 4, 4) {
        Ok(version @ 2..=255) if is_little_endian => bail!(
            "it has the newer file format of LMDB 1.0 (version {version}), and doppio knows that \
             of LMDB 0.9 (version {VERSION}); convert it with `mdb_dump` of 1.0 and `mdb_load` of 0.9"
        ),
        _ => ensure!(
            is_little_endian && magic == meta::MAGIC,
            "it is an LMDB from a 32-bit or big-endian machine"
        ),
    }
    Ok(())
}

/// One version of the database, as a meta page describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Meta {
    pub(super) page_size: usize,
    pub(super) records: Tree,
    pub(super) free_list: Tree,
    pub(super) last_page: u64,
    pub(super) transaction: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tree {
    pub(super) root: u64,
    pub(super) depth: u16,
    pub(super) key_flags: u16,
}

impl Meta {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(
            integer(bytes, meta::MAGIC, 4)? == u64::from(MAGIC)
                && integer(bytes, meta::VERSION, 4)? == u64::from(VERSION),
            "it is damaged, or not an LMDB"
        );
        let page_size = integer(bytes, meta::PAGE_SIZE, 4)? as usize;
        ensure!(page_size.is_power_of_two() && (256..=1 << 16).contains(&page_size), DAMAGED);
        let tree = |root, depth, flags| -> Result<Tree> {
            Ok(Tree {
                root: integer(bytes, root, 8)?,
                depth: short(bytes, depth)?,
                key_flags: short(bytes, flags)? & meta::KEY_FLAGS,
            })
        };
        Ok(Self {
            page_size,
            records: tree(meta::ROOT, meta::DEPTH, meta::FLAGS)?,
            free_list: tree(meta::FREE_LIST_ROOT, meta::FREE_LIST_DEPTH, meta::FREE_LIST_FLAGS)?,
            last_page: integer(bytes, meta::LAST_PAGE, 8)?,
            transaction: integer(bytes, meta::TRANSACTION, 8)?,
        })
    }
}

/// A branch or a leaf.
pub(super) struct Page(Vec<u8>);

pub(super) struct Node<'a> {
    pub(super) key: &'a [u8],
    pub(super) target: Target<'a>,
    /// Where it lies in its page.
    pub(super) extent: std::ops::Range<usize>,
}

/// What a node's key leads to.
pub(super) enum Target<'a> {
    Child(u64),
    Value(&'a [u8]),
    Overflow { first_page: u64, length: usize },
}

impl Page {
    pub(super) fn parse(number: u64, bytes: Vec<u8>) -> Result<Self> {
        ensure!(integer(&bytes, 0, 8)? == number, DAMAGED);
        Ok(Self(bytes))
    }

    /// One of the 16-bit fields of the header.
    pub(super) fn field(&self, offset: usize) -> Result<u16> {
        short(&self.0, offset)
    }

    /// The node at `index`, or `None` past the last.
    pub(super) fn node(&self, index: usize) -> Result<Option<Node<'_>>> {
        let slot = page::HEADER + 2 * index;
        if slot >= self.field(page::FREE_START)?.into() {
            return Ok(None);
        }
        let start = usize::from(short(&self.0, slot)?);
        let bytes = self.0.get(start..).context(DAMAGED)?;
        let key = slice(bytes, node::HEADER, short(bytes, node::KEY_LENGTH)?.into())?;
        let key_end = node::HEADER + key.len();
        let length = integer(bytes, 0, 4)? as usize;

        let kind = self.field(page::FLAGS)? & (page::BRANCH | page::LEAF);
        let (target, stored_length) = match (kind, short(bytes, node::FLAGS)?) {
            (page::BRANCH, _) => (Target::Child(integer(bytes, 0, 6)?), 0),
            (page::LEAF, 0) => (Target::Value(slice(bytes, key_end, length)?), length),
            (page::LEAF, node::OVERFLOWS) => {
                (Target::Overflow { first_page: integer(bytes, key_end, 8)?, length }, 8)
            }
            (page::LEAF, _) => bail!(UNSUPPORTED),
            _ => bail!(DAMAGED),
        };
        Ok(Some(Node { key, target, extent: start..start + key_end + stored_length }))
    }
}
