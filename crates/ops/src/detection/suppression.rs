//! Dropping boxes that a better one overlaps.

use super::boxes::{Coordinates, Format};
use super::ranking::Scored;

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) scored: Scored,
    pub(super) coordinates: Coordinates,
}

/// Non-maximum suppression.
#[derive(Clone, Copy)]
pub(super) struct Suppression {
    pub(super) format: Format,
    /// The largest overlap that does no harm.
    pub(super) threshold: f32,
}

/// How soft suppression lowers scores.
#[derive(Clone, Copy)]
pub(super) struct Decay {
    /// None for linear decay.
    pub(super) sigma: Option<f32>,
    pub(super) min_score: f32,
}

impl Suppression {
    /// Sets `kept` to at most `count` of the ranked candidates. It reads no more than it needs.
    pub(super) fn hard(
        self,
        mut ranked: impl Iterator<Item = Candidate>,
        count: usize,
        kept: &mut Vec<Candidate>,
    ) {
        kept.clear();
        while kept.len() < count
            && let Some(next) = ranked.next()
        {
            let overlap =
                |better: &Candidate| self.format.overlap(&better.coordinates, &next.coordinates);
            if kept.iter().all(|better| overlap(better) <= self.threshold) {
                kept.push(next);
            }
        }
    }

    /// Lowers the scores of overlapped candidates, and leaves those that stay high enough, best first.
    pub(super) fn soft(self, decay: Decay, candidates: &mut Vec<Candidate>) {
        let mut settled = 0;
        while let Some(best) = (settled..candidates.len())
            .min_by(|&a, &b| candidates[b].scored.score.total_cmp(&candidates[a].scored.score))
        {
            candidates.swap(settled, best);
            let best = candidates[settled].coordinates;
            let mut position = 0;
            settled += 1;
            candidates.retain_mut(|other| {
                position += 1;
                if position <= settled {
                    return true;
                }
                let overlap = self.format.overlap(&best, &other.coordinates);
                other.scored.score *= match decay.sigma {
                    Some(sigma) => (-overlap * overlap / sigma).exp(),
                    None if overlap > self.threshold => 1.0 - overlap,
                    None => 1.0,
                };
                other.scored.score >= decay.min_score
            });
        }
    }
}
