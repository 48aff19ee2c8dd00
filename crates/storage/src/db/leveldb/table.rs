//! Tables: immutable files of sorted entries.
//!
//! A table is a series of blocks, and a footer that locates the index block. That block has a handle,
//! an offset and a size, for each block of entries. After each block come a byte that names its
//! compression, and a checksum. Within a block, a key leaves out the start that it shares with the one
//! before, and a list at the end locates the keys that are whole.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{mem, vec};

use anyhow::{Context, Result, bail, ensure};

use super::coding::{Entry, Input, checksum, put_varints};
use super::folder::{self, Kind};
use super::manifest::TableInfo;
use crate::db::files::{ReadAt, read_into};

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const FOOTER_SIZE: usize = 48;
const TRAILER_SIZE: usize = 5;

const UNCOMPRESSED: u8 = 0;
const SNAPPY: u8 = 1;

/// Snappy expands three bytes to at most 64.
const MAX_EXPANSION: usize = 22;

/// The size at which a block that is being written ends.
const BLOCK_SIZE: usize = 1 << 14;

/// Where a block is, without its trailer.
#[derive(Clone, Copy)]
struct Handle {
    offset: u64,
    size: u64,
}

impl Handle {
    fn parse(input: &mut Input) -> Result<Self> {
        Ok(Self { offset: input.varint()?, size: input.varint()? })
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_varints(&mut bytes, [self.offset, self.size]);
        bytes
    }
}

/// An open table.
pub(super) struct Table {
    file: File,
    path: PathBuf,
    size: u64,
}

impl Table {
    pub(super) fn open(folder: &Path, info: &TableInfo) -> Result<Self> {
        let [new, old] =
            [Kind::Table, Kind::OldTable].map(|kind| folder.join(kind.name(info.number)));
        let path = if old.exists() && !new.exists() { old } else { new };
        let file = folder::open(&path)?;
        let size = file.metadata()?.len();
        ensure!(size == info.size, "{} has {size} bytes, and not {}", path.display(), info.size);
        Ok(Self { file, path, size })
    }

    pub(super) fn entries(self: Arc<Self>) -> Result<Entries> {
        let blocks = self.index().with_context(|| self.is_damaged())?.into_iter();
        Ok(Entries { table: self, blocks, entries: vec::IntoIter::default() })
    }

    fn is_damaged(&self) -> String {
        format!("{} is damaged", self.path.display())
    }

    fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        ensure!(offset.saturating_add(length) <= self.size, "a block lies past its end");
        let mut bytes = Vec::new();
        read_into(&mut bytes, ReadAt { file: &self.file, offset }, length.try_into()?)?;
        Ok(bytes)
    }

    fn index(&self) -> Result<Vec<Handle>> {
        let footer = self.read(self.size.saturating_sub(FOOTER_SIZE as u64), FOOTER_SIZE as u64)?;
        ensure!(footer.ends_with(&MAGIC), "it does not end as a table does");
        let mut footer = Input(&footer);
        let _filters = Handle::parse(&mut footer)?;
        let index = self.block(Handle::parse(&mut footer)?)?;
        parse_block(&index, |_, handle| Handle::parse(&mut Input(handle)))
    }

    fn block(&self, handle: Handle) -> Result<Vec<u8>> {
        let mut stored =
            self.read(handle.offset, handle.size.saturating_add(TRAILER_SIZE as u64))?;
        let trailer = stored.split_off(stored.len() - TRAILER_SIZE);
        let (compression, sum) = trailer.split_at(1);
        ensure!(sum == checksum([&stored, compression]), "a block has the wrong checksum");
        match compression[0] {
            UNCOMPRESSED => Ok(stored),
            SNAPPY => {
                let size = snap::raw::decompress_len(&stored)?;
                ensure!(size / MAX_EXPANSION <= stored.len(), "a block claims {size} bytes");
                Ok(snap::raw::Decoder::new().decompress_vec(&stored)?)
            }
            other => bail!("a block has compression {other}, and only Snappy is supported"),
        }
    }
}

fn parse_block<T>(block: &[u8], parse: impl Fn(&[u8], &[u8]) -> Result<T>) -> Result<Vec<T>> {
    let (rest, restarts) = block.split_last_chunk().context("a block is too short")?;
    let end = rest.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize);
    let mut input = Input(&rest[..end.context("a block is too short")?]);
    let mut key = Vec::new();
    let mut items = Vec::new();
    while !input.is_empty() {
        let shared = input.varint()?;
        let unshared = input.varint()?;
        let value_length = input.varint()?;
        ensure!(shared <= key.len() as u64, "a key shares more than the last one has");
        key.truncate(shared as usize);
        key.extend_from_slice(input.take(unshared)?);
        items.push(parse(&key, input.take(value_length)?)?);
    }
    Ok(items)
}

/// The entries of a table, read a block at a time.
pub(super) struct Entries {
    table: Arc<Table>,
    blocks: vec::IntoIter<Handle>,
    entries: vec::IntoIter<Entry>,
}

impl Iterator for Entries {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.entries.len() == 0 {
            let block = self.table.block(self.blocks.next()?);
            match block.and_then(|block| parse_block(&block, Entry::from_internal_key)) {
                Ok(entries) => self.entries = entries.into_iter(),
                Err(error) => return Some(Err(error.context(self.table.is_damaged()))),
            }
        }
        self.entries.next().map(Ok)
    }
}

/// A block that is being filled. Every key in it is whole.
#[derive(Default)]
struct BlockBuilder {
    bytes: Vec<u8>,
    restarts: Vec<u32>,
}

impl BlockBuilder {
    fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.restarts.push(self.bytes.len().try_into()?);
        put_varints(&mut self.bytes, [0, key.len() as u64, value.len() as u64]);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        Ok(())
    }

    /// Writes the block at `offset`, and moves that on.
    fn write(mut self, file: &mut impl Write, offset: &mut u64) -> Result<Handle> {
        if self.restarts.is_empty() {
            self.restarts.push(0);
        }
        self.restarts.push(self.restarts.len() as u32);
        self.bytes.extend(self.restarts.into_iter().flat_map(u32::to_le_bytes));
        let compressed = snap::raw::Encoder::new().compress_vec(&self.bytes)?;
        let is_worthwhile = compressed.len() < self.bytes.len() / 8 * 7;
        let (stored, compression) =
            if is_worthwhile { (compressed, SNAPPY) } else { (self.bytes, UNCOMPRESSED) };

        file.write_all(&stored)?;
        file.write_all(&[compression])?;
        file.write_all(&checksum([&stored, &[compression]]))?;
        let handle = Handle { offset: *offset, size: stored.len() as u64 };
        *offset += handle.size + TRAILER_SIZE as u64;
        Ok(handle)
    }
}

/// Writes sorted entries as a table of level 0. It gives `None` if there were none.
pub(super) fn write(
    file: &mut impl Write,
    number: u64,
    entries: impl Iterator<Item = Result<Entry>>,
) -> Result<Option<TableInfo>> {
    let mut entries = entries.peekable();
    let mut offset = 0;
    let mut block = BlockBuilder::default();
    let mut index = BlockBuilder::default();
    let mut smallest = None;
    let mut largest = Vec::new();
    while let Some(entry) = entries.next().transpose()? {
        largest = entry.internal_key();
        smallest.get_or_insert_with(|| largest.clone());
        block.add(&largest, &entry.value.unwrap_or_default())?;
        if block.bytes.len() >= BLOCK_SIZE || entries.peek().is_none() {
            let handle = mem::take(&mut block).write(file, &mut offset)?;
            index.add(&largest, &handle.to_bytes())?;
        }
    }

    let filters = BlockBuilder::default().write(file, &mut offset)?;
    let index = index.write(file, &mut offset)?;
    let mut footer = [filters.to_bytes(), index.to_bytes()].concat();
    footer.resize(FOOTER_SIZE - MAGIC.len(), 0);
    footer.extend(MAGIC);
    file.write_all(&footer)?;
    let size = offset + FOOTER_SIZE as u64;
    Ok(smallest.map(|smallest| TableInfo { level: 0, number, size, smallest, largest }))
}
