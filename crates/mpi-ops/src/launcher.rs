//! What the launcher says about this process, in its environment variables.
//!
//! An MPI library that does not understand its launcher starts each process as rank 0 of 1, and
//! reports no error. Each would then train alone and overwrite the others' files. So the place that
//! MPI gives is held against the one that the launcher meant.

use anyhow::{Result, bail, ensure};

use crate::place::Place;

/// The variables for the rank and the size: of Open MPI; of MPICH, Intel MPI and `srun --mpi=pmi2`;
/// and of MVAPICH.
const RANK_AND_SIZE: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
];
/// PMIx has no variable for the size.
const PMIX_RANK: &str = "PMIX_RANK";

/// A variable that a launcher has set.
struct Setting {
    name: &'static str,
    value: usize,
}

/// What one launcher has set. At least one of the two is present.
struct Launch {
    rank: Option<Setting>,
    size: Option<Setting>,
}

/// The launchers that stand above this process. There can be several, as when `mpirun` starts its
/// daemons through `srun`.
pub(crate) struct Launchers(Vec<Launch>);

impl Launchers {
    /// Reads them with `variable`, which looks a name up in the environment.
    pub(crate) fn find(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let setting = |name| Some(Setting { name, value: variable(name)?.parse().ok()? });
        let mut launches: Vec<_> = RANK_AND_SIZE
            .into_iter()
            .map(|[rank, size]| Launch { rank: setting(rank), size: setting(size) })
            .filter(|launch| launch.rank.is_some() || launch.size.is_some())
            .collect();
        // It says less than the others, so it counts only in their absence.
        if launches.is_empty() {
            launches.extend(setting(PMIX_RANK).map(|rank| Launch { rank: Some(rank), size: None }));
        }
        ensure!(
            !launches.is_empty() || setting("SLURM_PROCID").is_none_or(|task| task.value == 0),
            "`srun` started this task without MPI, so it cannot reach the others; \
             pass `srun` the option `--mpi=pmix`, or unset SLURM_PROCID to run each task alone"
        );
        Ok(Self(launches))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if there are launchers and none of them meant `place`.
    pub(crate) fn check(&self, place: Place) -> Result<()> {
        let objections: Option<Vec<_>> =
            self.0.iter().map(|launch| launch.objection(place)).collect();
        let Some([Setting { name, value }, ..]) = objections.as_deref() else { return Ok(()) };
        bail!(
            "the launcher set {name}={value}, but MPI made this process rank {} of {}; \
             start it with the launcher of the MPI that doppio was built with",
            place.rank,
            place.size
        )
    }
}

impl Launch {
    /// A variable that contradicts `place`.
    fn objection(&self, place: Place) -> Option<&Setting> {
        let size = self.size.as_ref().filter(|size| size.value != place.size);
        size.or(self.rank.as_ref().filter(|rank| rank.value != place.rank))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_must_be_what_some_launcher_meant() {
        let cases = [
            ("", 0, 1, None),
            ("PMI_RANK=1 PMI_SIZE=2", 1, 2, None),
            ("PMI_RANK=0 PMI_SIZE=2", 0, 1, Some("PMI_SIZE=2")),
            ("MV2_COMM_WORLD_SIZE=4", 0, 1, Some("MV2_COMM_WORLD_SIZE=4")),
            ("PMIX_RANK=3", 0, 1, Some("PMIX_RANK=3")),
            ("PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2", 0, 1, Some("OMPI_COMM_WORLD_SIZE=2")),
            ("PMI_RANK=1 PMI_SIZE=2 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", 5, 8, None),
            ("SLURM_PROCID=1", 0, 1, Some("--mpi=pmix")),
        ];
        for (environment, rank, size, refusal) in cases {
            let variable = |name: &str| {
                let mut settings = environment.split(' ').filter_map(|pair| pair.split_once('='));
                settings.find(|&(set, _)| set == name).map(|(_, value)| value.to_owned())
            };
            let place = Place { rank, size, launched: true };
            let outcome = Launchers::find(variable).and_then(|launchers| launchers.check(place));
            match (outcome, refusal) {
                (Ok(()), None) => {}
                (Err(error), Some(refusal)) if error.to_string().contains(refusal) => {}
                (outcome, _) => panic!("{environment}: {outcome:?}"),
            }
        }
    }
}
