//! The successive values of each blob in a list of operators.

use std::collections::HashMap;

use doppio_proto::OperatorDef;

/// One value of a blob: its name, and how often it had been written.
pub(super) type Version<'a> = (&'a str, usize);

#[derive(Default)]
pub(super) struct Versions<'a> {
    /// The positions of the operators that write each blob, ascending.
    writers: HashMap<&'a str, Vec<usize>>,
    first_readers: HashMap<Version<'a>, usize>,
}

impl<'a> Versions<'a> {
    pub(super) fn of(ops: &'a [OperatorDef]) -> Self {
        let mut versions = Self::default();
        for (position, op) in ops.iter().enumerate() {
            for input in &op.input {
                let version = versions.before(position, input);
                versions.first_readers.entry(version).or_insert(position);
            }
            for output in &op.output {
                versions.writers.entry(output).or_default().push(position);
            }
        }
        versions
    }

    /// The version that the operator at `position` finds.
    pub(super) fn before(&self, position: usize, blob: &'a str) -> Version<'a> {
        let writers = self.writers.get(blob).map_or(&[][..], Vec::as_slice);
        (blob, writers.partition_point(|&writer| writer < position))
    }

    /// The position of the operator that replaces `version`, if one does.
    pub(super) fn overwriter(&self, (blob, writes): Version) -> Option<usize> {
        self.writers.get(blob)?.get(writes).copied()
    }

    /// The position of the last operator that writes `blob`, if one does.
    pub(super) fn last_writer(&self, blob: &str) -> Option<usize> {
        self.writers.get(blob)?.last().copied()
    }

    pub(super) fn first_reader(&self, version: Version<'a>) -> Option<usize> {
        self.first_readers.get(&version).copied()
    }
}
