//! The operator library's databases, under the module name that they expect.

#[expect(dead_code, reason = "only reading is fuzzed")]
#[path = "../../../crates/ops/src/storage/db/mod.rs"]
pub(crate) mod db;
