//! What a rank says that it is about to exchange. MPI would not notice if the ranks differed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use anyhow::{Error, anyhow};
use doppio_tensor::DType;

/// An operation, and the type and shape of each blob in it. Its memory is kept between runs.
#[derive(Default)]
pub(crate) struct Claim {
    /// As in "rank 1 is about to ...".
    action: &'static str,
    root: Option<usize>,
    /// Each blob's name and type, and how many of `dims` are its own.
    blobs: Vec<(Arc<str>, DType, usize)>,
    dims: Vec<usize>,
}

impl Claim {
    pub(crate) fn start(&mut self, action: &'static str, root: Option<usize>) -> &mut Self {
        self.action = action;
        self.root = root;
        self.blobs.clear();
        self.dims.clear();
        self
    }

    pub(crate) fn add(&mut self, name: &Arc<str>, dtype: DType, shape: &[usize]) {
        self.blobs.push((Arc::clone(name), dtype, shape.len()));
        self.dims.extend_from_slice(shape);
    }

    /// Equal for claims that agree. Names may differ from rank to rank.
    pub(crate) fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.action, self.root, &self.dims).hash(&mut hasher);
        self.blobs.iter().for_each(|(_, dtype, rank)| (dtype, rank).hash(&mut hasher));
        hasher.finish()
    }

    /// A line for the action, and one for each blob, for [`disagreement`].
    pub(crate) fn to_text(&self) -> String {
        let mut text = self.action.to_owned();
        text.extend(self.root.map(|root| format!(" with root {root}")));
        let mut dims = self.dims.iter();
        for (name, dtype, rank) in &self.blobs {
            let shape: Vec<_> = dims.by_ref().take(*rank).collect();
            text += &format!("\n{dtype}{shape:?}\t{}", name.escape_debug());
        }
        text
    }
}

/// Names the first difference between the claims of rank 0 and of rank `other`.
pub(crate) fn disagreement(first: &str, other: usize, theirs: &str) -> Error {
    let [(action, blobs), (their_action, their_blobs)] = [first, theirs].map(|text| {
        let mut lines = text.lines();
        (lines.next().unwrap_or_default(), Vec::from_iter(lines.filter_map(|l| l.split_once('\t'))))
    });
    if action != their_action {
        let about = |blobs: &[(&str, &str)]| {
            blobs.first().map(|(_, name)| format!(" (blob `{name}`)")).unwrap_or_default()
        };
        return anyhow!(
            "the ranks are out of step: rank 0 is about to {action}{}, and rank {other} to {their_action}{}",
            about(&blobs),
            about(&their_blobs)
        );
    }
    let alike = blobs.iter().zip(&their_blobs).take_while(|(a, b)| a.0 == b.0).count();
    let [ours, theirs] = [blobs.get(alike), their_blobs.get(alike)];
    let name = ours.or(theirs).map_or("", |(_, name)| name);
    let [ours, theirs] = [ours, theirs].map(|blob| blob.map_or("nothing", |(shape, _)| shape));
    anyhow!(
        "the ranks disagree about blob `{name}`: rank 0 has {ours}, and rank {other} has {theirs}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(action: &'static str, shapes: &[&[usize]]) -> Claim {
        let mut claim = Claim::default();
        claim.start(action, None);
        for (name, shape) in ["a", "b"].into_iter().zip(shapes) {
            claim.add(&name.into(), DType::F32, shape);
        }
        claim
    }

    #[test]
    fn the_first_difference_is_named() {
        let first = claim("sum", &[&[2], &[3, 4]]);
        let cases = [
            (
                claim("sum", &[&[2], &[4, 3]]),
                "`b`: rank 0 has float32[3, 4], and rank 5 has float32[4, 3]",
            ),
            (
                claim("sum", &[&[2, 3], &[4]]),
                "`a`: rank 0 has float32[2], and rank 5 has float32[2, 3]",
            ),
            (claim("sum", &[&[2]]), "`b`: rank 0 has float32[3, 4], and rank 5 has nothing"),
            (claim("leave", &[]), "rank 0 is about to sum (blob `a`), and rank 5 to leave"),
        ];
        for (other, expected) in cases {
            assert_ne!(first.digest(), other.digest());
            let found = disagreement(&first.to_text(), 5, &other.to_text()).to_string();
            assert!(found.ends_with(expected), "{found}");
        }
    }
}
