//! Merging sorted runs of entries, with a heap that holds the next key of each run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use anyhow::{Result, ensure};

use super::coding::Entry;

/// Entries in the order of their keys, and from the newest to the oldest for one key.
pub(super) type Run = Box<dyn Iterator<Item = Result<Entry>> + Send>;

/// The entries, or the error that took their place.
pub(super) fn run_of(entries: Result<impl Iterator<Item = Result<Entry>> + Send + 'static>) -> Run {
    match entries {
        Ok(entries) => Box::new(entries),
        Err(error) => Box::new(iter::once(Err(error))),
    }
}

/// The next entry of a run. The greatest one comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    key: Reverse<Vec<u8>>,
    sequence: u64,
    run: usize,
    value: Option<Vec<u8>>,
}

/// The newest entry for each key of several runs, in order. That may be a deletion.
pub(super) struct Merge {
    runs: Vec<Run>,
    heads: BinaryHeap<Head>,
    /// The runs that have no head in the heap, but may have more entries.
    to_advance: Vec<usize>,
    last_key: Option<Vec<u8>>,
}

impl Merge {
    pub(super) fn new(runs: Vec<Run>) -> Self {
        let to_advance = (0..runs.len()).collect();
        Self { runs, heads: BinaryHeap::new(), to_advance, last_key: None }
    }

    fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            while let Some(run) = self.to_advance.pop() {
                if let Some(Entry { key, sequence, value }) = self.runs[run].next().transpose()? {
                    self.heads.push(Head { key: Reverse(key), sequence, run, value });
                }
            }
            let Some(Head { key: Reverse(key), sequence, run, value }) = self.heads.pop() else {
                return Ok(None);
            };
            self.to_advance.push(run);
            if self.last_key.as_ref() != Some(&key) {
                ensure!(
                    self.last_key.as_ref() < Some(&key),
                    "it is damaged: keys are out of order"
                );
                self.last_key.get_or_insert_default().clone_from(&key);
                return Ok(Some(Entry { key, sequence, value }));
            }
        }
    }
}

impl Iterator for Merge {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_entry().transpose()
    }
}
