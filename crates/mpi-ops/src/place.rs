//! A process's rank and the size of its job.

/// Where a process stands in its job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// Whether MPI is running. A process that no launcher started does without.
    pub(crate) launched: bool,
}

impl Place {
    /// The only rank of a job without MPI.
    pub(crate) const ALONE: Self = Self { rank: 0, size: 1, launched: false };
}
