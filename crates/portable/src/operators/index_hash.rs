//! Hashing ids into the rows of a table. Trained tables depend on the exact function.

use super::prelude::*;

register_signature! {
    /// `ids → rows`: hashes each integer to one from 0 up to `modulo`.
    IndexHash = index_hash, in_place: [(0, 0)],
        keys: [("modulo", "The number of rows."), ("seed", "Chooses the function. Default: 0.")];
}

declare_operator! {
    IndexHash, stops_gradient: true;
}

/// A polynomial in the signed bytes, which wraps.
fn hash(seed: i64, bytes: &[u8]) -> i64 {
    let step = |hash: i64, &byte: &u8| hash.wrapping_mul(65537).wrapping_add((byte as i8).into());
    bytes.iter().fold(seed.wrapping_mul(0xDEAD_BEEF), step)
}

fn index_hash(keys: &FuncConfig) -> Result<Pointwise> {
    let seed = keys.get_or("seed", 0)?;
    let modulo: i64 = keys.get("modulo")?;
    ensure!(modulo > 0, "`modulo` must be positive, found {modulo}");
    let wide = Pointwise::new(move |id: i64| hash(seed, &id.to_le_bytes()).rem_euclid(modulo));
    Ok(match i32::try_from(modulo) {
        Ok(rows) => wide.or(move |id: i32| (hash(seed, &id.to_le_bytes()) as i32).rem_euclid(rows)),
        Err(_) => wide,
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{known, vector};
    let all = [
        known("IndexHash", &[vector([0i64, 200, -1])], [&[493.0, 469.0, 981.0]]),
        known("IndexHash", &[vector([0i32, 200, -1])], [&[853.0, 749.0, 633.0]]),
    ];
    all.map(|case| case.key("seed", 3).key("modulo", 1000)).into()
});
