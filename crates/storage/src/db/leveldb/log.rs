//! The format of logs and manifests: a series of records.
//!
//! The file is cut into blocks of 32 KiB, and a record into fragments that each lie in one block. A
//! fragment starts with a checksum, its length, and its place in the record.

use std::mem;

use anyhow::{Context, Result, bail, ensure};

use super::coding::{Entry, Input, MAX_SEQUENCE, checksum};

const BLOCK_SIZE: usize = 1 << 15;
const HEADER_SIZE: usize = 7;

/// Space that was allocated and never written.
const UNUSED: u8 = 0;
const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

/// The records of a file. One that the file's end cuts short was never committed, and is left out.
pub(super) fn records(file: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut records = Vec::new();
    let mut record = Vec::new();
    let mut is_open = false;
    for block in file.chunks(BLOCK_SIZE) {
        let mut rest = block;
        while let Some((header, after)) = rest.split_first_chunk::<HEADER_SIZE>() {
            let [sum @ .., low, high, place] = *header;
            let length = usize::from(u16::from_le_bytes([low, high]));
            if place == UNUSED && rest.iter().all(|&byte| byte == 0) {
                break;
            }
            let Some((fragment, after)) = after.split_at_checked(length) else {
                ensure!(block.len() < BLOCK_SIZE, "a record runs past its block");
                return Ok(records);
            };
            ensure!(sum == checksum([&[place], fragment]), "a record has the wrong checksum");
            match place {
                // Old versions could leave an empty first fragment at the end of a block.
                WHOLE | FIRST if record.is_empty() => {}
                MIDDLE | LAST if is_open => {}
                _ => bail!("a part of a record is missing"),
            }
            record.extend_from_slice(fragment);
            is_open = matches!(place, FIRST | MIDDLE);
            if !is_open {
                records.push(mem::take(&mut record));
            }
            rest = after;
        }
    }
    Ok(records)
}

/// A file of one record, which is not empty.
pub(super) fn file_of(record: &[u8]) -> Vec<u8> {
    let fragments = record.chunks(BLOCK_SIZE - HEADER_SIZE);
    let count = fragments.len();
    let mut file = Vec::new();
    for (index, fragment) in fragments.enumerate() {
        let place = match (index == 0, index + 1 == count) {
            (true, true) => WHOLE,
            (true, false) => FIRST,
            (false, false) => MIDDLE,
            (false, true) => LAST,
        };
        file.extend(checksum([&[place], fragment]));
        file.extend((fragment.len() as u16).to_le_bytes());
        file.push(place);
        file.extend_from_slice(fragment);
    }
    file
}

/// The writes in a log. Each record is a batch: its first sequence number, a count and the writes.
pub(super) fn entries(file: &[u8]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for batch in records(file)? {
        let mut input = Input(&batch);
        let first = u64::from_le_bytes(input.array()?);
        let count = u32::from_le_bytes(input.array()?);
        let end = first.checked_add(count.into()).filter(|&end| end <= MAX_SEQUENCE);
        for sequence in first..end.context("a sequence number is too large")? {
            let [kind] = input.array()?;
            ensure!(kind <= 1, "an entry is of the unknown kind {kind}");
            let key = input.string()?.to_vec();
            let value = if kind == 1 { Some(input.string()?.to_vec()) } else { None };
            entries.push(Entry { key, sequence, value });
        }
        ensure!(input.is_empty(), "a batch has more writes than it says");
    }
    Ok(entries)
}
