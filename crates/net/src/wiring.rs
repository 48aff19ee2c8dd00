//! Which locks an operator takes, in what order, and where each input is found. Worked out once.

use std::collections::BTreeMap;

use doppio_blob::{BlobHandle, BlobRead, BlobWrite};
use smallvec::SmallVec;

/// The usual sizes are stored inline, since a long net is bound by cache misses.
#[derive(Debug, Default)]
pub(crate) struct Wiring {
    /// Each blob once, in the global lock order, with the output that it is, if any.
    pub(crate) locks: SmallVec<[(BlobHandle, Option<usize>); 3]>,
    pub(crate) inputs: SmallVec<[Source; 3]>,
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

    /// Takes every lock. Write locks go by output position. The caller makes forks wait.
    #[inline(always)]
    pub(crate) fn lock<'a>(
        &'a self,
        reads: &mut [Option<BlobRead<'a>>],
        writes: &mut [Option<BlobWrite<'a>>],
    ) {
        let mut read_count = 0;
        for (blob, output) in &self.locks {
            if let Some(output) = *output {
                writes[output] = Some(blob.write_nested());
            } else {
                reads[read_count] = Some(blob.read());
                read_count += 1;
            }
        }
    }
}
