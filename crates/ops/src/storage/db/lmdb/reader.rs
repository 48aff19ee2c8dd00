//! Walks an LMDB's tree from left to right.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use anyhow::{Context, Result, bail, ensure};

use super::{MAGIC, NO_PAGE, VERSION, meta, node, page};
use crate::storage::db::{Record, Source, read_into};

const MAX_DEPTH: usize = 32;
const DAMAGED: &str = "the LMDB is damaged";

pub(in crate::storage::db) struct Reader {
    file: Pages,
    root: u64,
    /// The pages from the root down, each with the index of its next node.
    path: Vec<(Vec<u8>, usize)>,
    /// A sound tree has each page once, so this bounds the work on one that loops.
    unread_bytes: u64,
}

struct Pages {
    file: File,
    size: u64,
    page_size: usize,
}

impl Pages {
    fn read(&mut self, start: u64, length: usize, buffer: &mut Vec<u8>) -> Result<()> {
        let end = start.saturating_add(length as u64);
        ensure!(end <= self.size, "the LMDB is truncated or damaged: it ends before byte {end}");
        self.file.seek(SeekFrom::Start(start))?;
        read_into(buffer, &self.file, length)
    }

    fn start_of(&self, page: u64) -> u64 {
        page.saturating_mul(self.page_size as u64)
    }

    fn meta(&mut self, page: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(self.start_of(page), meta::SIZE, &mut bytes)?;
        ensure!(
            integer(&bytes, meta::MAGIC, 4)? == u64::from(MAGIC)
                && integer(&bytes, meta::VERSION, 4)? == u64::from(VERSION),
            "it is not an LMDB from a 64-bit little-endian machine"
        );
        Ok(bytes)
    }
}

fn slice(bytes: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    bytes.get(start..).and_then(|rest| rest.get(..length)).context(DAMAGED)
}

fn integer(bytes: &[u8], start: usize, length: usize) -> Result<u64> {
    let mut word = [0; 8];
    word[..length].copy_from_slice(slice(bytes, start, length)?);
    Ok(u64::from_le_bytes(word))
}

fn short(bytes: &[u8], start: usize) -> Result<u16> {
    Ok(integer(bytes, start, 2)? as u16)
}

impl Reader {
    pub(in crate::storage::db) fn new(file: File) -> Result<Self> {
        let mut file = Pages { size: file.metadata()?.len(), file, page_size: 0 };
        let first = file.meta(0)?;
        file.page_size = integer(&first, meta::PAGE_SIZE, 4)? as usize;
        ensure!(
            file.page_size.is_power_of_two() && (256..=1 << 16).contains(&file.page_size),
            DAMAGED
        );
        let second = file.meta(1)?;
        let age = |bytes| integer(bytes, meta::TRANSACTION, 8);
        let newer = if age(&second)? > age(&first)? { &second } else { &first };

        let root = integer(newer, meta::ROOT, 8)?;
        let mut reader = Self { file, root, path: Vec::new(), unread_bytes: 0 };
        reader.rewind()?;
        Ok(reader)
    }

    fn descend(&mut self, number: u64) -> Result<()> {
        let mut bytes = Vec::new();
        self.read(self.file.start_of(number), self.file.page_size, &mut bytes)?;
        ensure!(integer(&bytes, 0, 8)? == number && self.path.len() < MAX_DEPTH, DAMAGED);
        self.path.push((bytes, 0));
        Ok(())
    }

    fn read(&mut self, start: u64, length: usize, buffer: &mut Vec<u8>) -> Result<()> {
        self.file.read(start, length, buffer)?;
        self.unread_bytes = self.unread_bytes.checked_sub(length as u64).context(DAMAGED)?;
        Ok(())
    }
}

impl Source for Reader {
    fn next(&mut self, record: &mut Record) -> Result<bool> {
        while let Some((bytes, index)) = self.path.last_mut() {
            let slot = page::HEADER + 2 * *index;
            if slot >= short(bytes, page::FREE_START)?.into() {
                self.path.pop();
                continue;
            }
            *index += 1;
            let node = bytes.get(short(bytes, slot)?.into()..).context(DAMAGED)?;
            match short(bytes, page::FLAGS)? & (page::BRANCH | page::LEAF) {
                page::LEAF => {}
                page::BRANCH => {
                    let child = integer(node, 0, 6)?;
                    self.descend(child)?;
                    continue;
                }
                _ => bail!(DAMAGED),
            }

            let key = slice(node, node::HEADER, short(node, node::KEY_LENGTH)?.into())?;
            key.clone_into(&mut record.key);
            let (start, length) = (node::HEADER + key.len(), integer(node, 0, 4)? as usize);
            match short(node, node::FLAGS)? {
                0 => slice(node, start, length)?.clone_into(&mut record.value),
                node::OVERFLOWS => {
                    let first_page = self.file.start_of(integer(node, start, 8)?);
                    let start = first_page.saturating_add(page::HEADER as u64);
                    self.read(start, length, &mut record.value)?;
                }
                _ => bail!("an LMDB with named databases or duplicate keys is not supported"),
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn rewind(&mut self) -> Result<()> {
        self.path.clear();
        self.unread_bytes = self.file.size;
        if self.root == NO_PAGE { Ok(()) } else { self.descend(self.root) }
    }
}
