//! Giving blobs to values, as a linear-scan allocator gives out registers.
//!
//! A value gets the name that it wants if that is free, and otherwise the lowest free spare,
//! `_name_autosplit_N`. A blob with thousands of readers has as many spares in use at once, so they
//! are kept in heaps and never searched.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// The names in use. Steps must be visited in order.
#[derive(Default)]
pub(super) struct Names {
    /// The first step that may overwrite each blob.
    free_from: HashMap<String, usize>,
    spares: HashMap<String, Spares>,
}

/// The numbers of one name's spares.
#[derive(Default)]
struct Spares {
    /// How many have been tried.
    count: usize,
    /// Those that were in use when last seen, as (the step that frees it, number).
    busy: BinaryHeap<Reverse<(usize, usize)>>,
    released: BinaryHeap<Reverse<usize>>,
}

impl Names {
    /// Keeps `name` from being overwritten before the step `until`.
    pub(super) fn hold(&mut self, name: &str, until: usize) {
        self.free_from.insert(name.to_owned(), until);
    }

    /// A blob that `step` may write, which is then held until the step `until`.
    pub(super) fn take(&mut self, wanted: &str, step: usize, until: usize) -> String {
        let held_until = |name: &str| self.free_from.get(name).copied().filter(|&free| free > step);
        let mut name = wanted.to_owned();
        if held_until(wanted).is_some() {
            let spares = self.spares.entry(name).or_default();
            name = loop {
                let number = spares.lowest_candidate(step);
                let spare = format!("_{wanted}_autosplit_{number}");
                // A net may have a blob of its own that is spelt like a spare.
                let taken = held_until(&spare);
                spares.busy.push(Reverse((taken.unwrap_or(until), number)));
                if taken.is_none() {
                    break spare;
                }
            };
        }
        self.hold(&name, until);
        name
    }
}

impl Spares {
    /// Removes the lowest number that is not known to be in use at `step`.
    fn lowest_candidate(&mut self, step: usize) -> usize {
        while let Some(&Reverse((free_from, number))) = self.busy.peek()
            && free_from <= step
        {
            self.busy.pop();
            self.released.push(Reverse(number));
        }
        if let Some(Reverse(number)) = self.released.pop() {
            return number;
        }
        self.count += 1;
        self.count - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_gets_its_own_name_or_the_lowest_free_spare() {
        let mut names = Names::default();
        names.hold("_g_autosplit_1", 6);
        let requests = [
            (0, 9, "g"),
            (1, 5, "_g_autosplit_0"),
            (2, 4, "_g_autosplit_2"),
            (3, 9, "_g_autosplit_3"),
            (5, 9, "_g_autosplit_0"),
            (6, 9, "_g_autosplit_1"),
            (7, 9, "_g_autosplit_2"),
            (9, 10, "g"),
        ];
        for (step, until, expected) in requests {
            assert_eq!(names.take("g", step, until), expected, "step {step}");
        }
    }
}
