//! Whatever a model holds, the result is an error or a value: never a panic, an abort, a hang or an
//! enormous allocation.
//!
//! `DOPPIO_FUZZ_SEED=7` tries other calls, `DOPPIO_FUZZ_SCALE=20` twenty times as many, and
//! `DOPPIO_FUZZ_ONLY=Conv,Pool` only the names that contain one of those words.

mod buffers;
mod call;
mod isolation;
mod models;
mod mutation;
mod search;
mod seeds;
mod served;
mod value;

use std::hash::{DefaultHasher, Hash, Hasher};

use rand::SeedableRng;
use rand::rngs::SmallRng;

fn setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

fn scaled(count: usize) -> usize {
    count * setting("DOPPIO_FUZZ_SCALE", 1)
}

/// Each subject has its own sequence, so that a new operator changes no other's calls.
fn generator(subject: &str) -> SmallRng {
    let mut hasher = DefaultHasher::new();
    (subject, setting("DOPPIO_FUZZ_SEED", 0)).hash(&mut hasher);
    SmallRng::seed_from_u64(hasher.finish())
}

#[test]
fn every_operator_survives_bad_calls() {
    search::check(&search::operators());
}

#[test]
fn every_function_survives_bad_calls() {
    search::check(&search::functions());
}

#[test]
fn optimising_an_odd_model_changes_no_result() {
    isolation::check(&["Predictor"], |_, worker| models::compare_many(worker));
}
