//! Which locks an operator takes, in what order, and where each input is found. Worked out once.

use std::collections::BTreeMap;

use doppio_blob::{BlobHandle, BlobRead, BlobWrite};
use smallvec::SmallVec;

pub(crate) type Reads<'a> = SmallVec<[BlobRead<'a>; 32]>;
/// By output position. Every slot is filled before an operator sees it.
pub(crate) type Writes<'a> = SmallVec<[Option<BlobWrite<'a>>; 8]>;

#[derive(Debug, Default)]
pub(crate) struct Wiring {
    /// Each blob once, in the global lock order, with the output that it is, if any.
    pub(crate) locks: Vec<(BlobHandle, Option<usize>)>,
    pub(crate) inputs: Vec<Source>,
    /// The outputs whose old contents move to a spare blob, to be read from there.
    pub(crate) swapped: Vec<usize>,
    pub(crate) output_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// An index among the read locks.
    Read(usize),
    /// An index into `swapped`.
    Spare(usize),
    /// The output that the operator updates in place.
    Output(usize),
}

impl Wiring {
    pub(crate) fn new(
        inputs: &[BlobHandle],
        outputs: &[BlobHandle],
        in_place: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let mut writers: BTreeMap<_, _> = inputs.iter().map(|blob| (blob.clone(), None)).collect();
        for (output, blob) in outputs.iter().enumerate() {
            // When two outputs name one blob the last one wins, and the other goes nowhere.
            if let Some(Some(overridden)) = writers.insert(blob.clone(), Some(output)) {
                writers.insert(BlobHandle::default(), Some(overridden));
            }
        }

        let aliases =
            inputs.iter().enumerate().filter_map(|(input, blob)| Some((input, writers[blob]?)));
        let mut swapped: Vec<_> = aliases
            .filter(|&(input, output)| !in_place(input, output))
            .map(|pair| pair.1)
            .collect();
        swapped.sort_unstable();
        swapped.dedup();

        let read_only: Vec<_> =
            writers.iter().filter(|(_, writer)| writer.is_none()).map(|(blob, _)| blob).collect();
        let source = |blob| match writers[blob] {
            None => Source::Read(read_only.partition_point(|&other| other < blob)),
            Some(output) => {
                swapped.binary_search(&output).map_or(Source::Output(output), Source::Spare)
            }
        };
        let inputs = inputs.iter().map(source).collect();
        Self { locks: writers.into_iter().collect(), inputs, swapped, output_count: outputs.len() }
    }

    /// Takes every lock. The lists start empty, and are passed in because they are large to move.
    #[inline]
    pub(crate) fn lock<'a: 'w, 'w>(&'a self, reads: &mut Reads<'a>, writes: &mut Writes<'w>) {
        for _ in 0..self.output_count {
            writes.push(None);
        }
        for (blob, output) in &self.locks {
            match *output {
                None => reads.push(blob.read()),
                Some(output) => writes[output] = Some(blob.write()),
            }
        }
    }
}
