//! Bulk loading: writing a new LMDB in one pass, with every page full.
//!
//! The sorted records fill the leaves, the leaves' first keys fill the level above, and so on up to
//! the root. Both meta pages name that root.

use std::collections::BTreeMap;
use std::io::{self, Seek, SeekFrom, Write};
use std::mem;

use anyhow::{Context, Result, ensure};
use doppio_file::AtomicFile;

use super::format::{
    MAGIC, MAX_KEY_LENGTH, META_PAGES, NO_PAGE, VERSION, max_node_size, meta, node, page,
};

const PAGE_SIZE: usize = 4096;

/// Large values are written as they come. Keys and small values wait in memory to be sorted.
pub(super) struct Builder {
    file: AtomicFile,
    leaves: BTreeMap<Vec<u8>, Node>,
    pages: u64,
}

/// A node without its key.
struct Node {
    /// The first six bytes of its header.
    head: u64,
    value: Vec<u8>,
}

type Level = Vec<(Vec<u8>, Node)>;

fn set(page: &mut [u8], start: usize, bytes: impl AsRef<[u8]>) {
    let bytes = bytes.as_ref();
    page[start..start + bytes.len()].copy_from_slice(bytes);
}

fn node_size(key: &[u8], node: &Node) -> usize {
    (node::HEADER + key.len() + node.value.len()).next_multiple_of(2)
}

impl Builder {
    /// Each meta page has its own number as that of its transaction.
    pub(super) const LAST_TRANSACTION: u64 = META_PAGES - 1;

    pub(super) fn new(mut file: AtomicFile) -> Result<Self> {
        file.seek(SeekFrom::Start(META_PAGES * PAGE_SIZE as u64))?;
        Ok(Self { file, leaves: BTreeMap::new(), pages: META_PAGES })
    }

    fn blank_page(number: u64, flags: u16) -> [u8; PAGE_SIZE] {
        let mut bytes = [0; PAGE_SIZE];
        set(&mut bytes, 0, number.to_le_bytes());
        set(&mut bytes, page::FLAGS, flags.to_le_bytes());
        bytes
    }

    /// Returns the number of the first page.
    fn write_overflow(&mut self, value: &[u8]) -> io::Result<u64> {
        let first = self.pages;
        let size = page::HEADER + value.len();
        let count = size.div_ceil(PAGE_SIZE);
        let mut header = Self::blank_page(first, page::OVERFLOW);
        set(&mut header, page::RUN_LENGTH, (count as u32).to_le_bytes());
        self.file.write_all(&header[..page::HEADER])?;
        self.file.write_all(value)?;
        self.file.write_all(&[0; PAGE_SIZE][..count * PAGE_SIZE - size])?;
        self.pages += count as u64;
        Ok(first)
    }

    /// Writes one level of the tree, and returns the nodes of the level above.
    fn write_level(&mut self, nodes: &[(Vec<u8>, Node)], flags: u16) -> io::Result<Level> {
        let mut parents = Level::new();
        let mut rest = nodes;
        while let Some((first_key, _)) = rest.first() {
            let mut used = page::HEADER;
            let fitting = rest.iter().take_while(|(key, node)| {
                used += 2 + node_size(key, node);
                used <= PAGE_SIZE
            });
            let fitting = fitting.count();
            // The library refuses a branch with a single child.
            let leaves_one = flags == page::BRANCH && fitting + 1 == rest.len();
            let (taken, after) = rest.split_at(fitting - usize::from(leaves_one));
            parents.push((first_key.clone(), Node { head: self.pages, value: Vec::new() }));
            self.write_page(taken, flags)?;
            rest = after;
        }
        Ok(parents)
    }

    fn write_page(&mut self, nodes: &[(Vec<u8>, Node)], flags: u16) -> io::Result<()> {
        let mut bytes = Self::blank_page(self.pages, flags);
        let mut start = PAGE_SIZE;
        for (index, (key, node)) in nodes.iter().enumerate() {
            // A branch's first child takes every key below the second's.
            let key = if flags == page::BRANCH && index == 0 { &[] } else { &key[..] };
            start -= node_size(key, node);
            set(&mut bytes, page::HEADER + 2 * index, (start as u16).to_le_bytes());
            set(&mut bytes, start, node.head.to_le_bytes());
            set(&mut bytes, start + node::KEY_LENGTH, (key.len() as u16).to_le_bytes());
            set(&mut bytes, start + node::HEADER, key);
            set(&mut bytes, start + node::HEADER + key.len(), &node.value);
        }
        set(&mut bytes, page::FREE_START, ((page::HEADER + 2 * nodes.len()) as u16).to_le_bytes());
        set(&mut bytes, page::FREE_END, (start as u16).to_le_bytes());
        self.pages += 1;
        self.file.write_all(&bytes)
    }

    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        ensure!(
            (1..=MAX_KEY_LENGTH).contains(&key.len()),
            "a key has 1 to {MAX_KEY_LENGTH} bytes, and this one has {}",
            key.len()
        );
        let length = u32::try_from(value.len()).context("a value is past LMDB's limit of 4 GiB")?;
        let node = if node::HEADER + key.len() + value.len() <= max_node_size(PAGE_SIZE) {
            Node { head: length.into(), value: value.to_vec() }
        } else {
            let head = u64::from(length) | u64::from(node::OVERFLOWS) << (8 * node::FLAGS);
            Node { head, value: self.write_overflow(value)?.to_le_bytes().to_vec() }
        };
        self.leaves.insert(key.to_vec(), node);
        Ok(())
    }

    /// Completes the file, and returns it with its sorted keys.
    pub(super) fn finish(mut self) -> Result<(AtomicFile, Vec<Vec<u8>>)> {
        let leaves: Level = mem::take(&mut self.leaves).into_iter().collect();
        let overflow_pages = self.pages - META_PAGES;
        let mut level = self.write_level(&leaves, page::LEAF)?;
        let leaf_pages = level.len() as u64;
        let first_branch = self.pages;
        let mut depth = u16::from(!level.is_empty());
        while level.len() > 1 {
            level = self.write_level(&level, page::BRANCH)?;
            depth += 1;
        }

        self.file.rewind()?;
        for number in 0..META_PAGES {
            let mut bytes = Self::blank_page(number, page::META);
            set(&mut bytes, meta::MAGIC, MAGIC.to_le_bytes());
            set(&mut bytes, meta::VERSION, VERSION.to_le_bytes());
            set(&mut bytes, meta::PAGE_SIZE, (PAGE_SIZE as u32).to_le_bytes());
            set(&mut bytes, meta::FREE_LIST_FLAGS, meta::INTEGER_KEYS.to_le_bytes());
            set(&mut bytes, meta::DEPTH, depth.to_le_bytes());
            for (field, value) in [
                (meta::MAP_SIZE, self.pages * PAGE_SIZE as u64),
                (meta::FREE_LIST_ROOT, NO_PAGE),
                (meta::BRANCH_PAGES, self.pages - first_branch),
                (meta::LEAF_PAGES, leaf_pages),
                (meta::OVERFLOW_PAGES, overflow_pages),
                (meta::ENTRIES, leaves.len() as u64),
                (meta::ROOT, level.first().map_or(NO_PAGE, |(_, root)| root.head)),
                (meta::LAST_PAGE, self.pages - 1),
                (meta::TRANSACTION, number),
            ] {
                set(&mut bytes, field, value.to_le_bytes());
            }
            self.file.write_all(&bytes)?;
        }
        Ok((self.file, leaves.into_iter().map(|(key, _)| key).collect()))
    }
}
