//! LevelDB databases.
//!
//! A LevelDB is a folder. Its file `CURRENT` names a [`manifest`], which lists immutable sorted
//! [`table`]s and says which [`log`]s hold later writes. Every write has a sequence number, and the
//! entry with the highest one decides what a key holds. So reading is a [`merge`] of all of them.
//!
//! The files are parsed here, because LevelDB's libraries rewrite a database in order to read it,
//! and so admit only one reader. The crate `rusty-leveldb` also skips damaged blocks in silence, never
//! syncs, and takes a lock that the original does not see.

mod coding;
mod folder;
mod lock;
mod log;
mod manifest;
mod merge;
mod reader;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub(super) use folder::CURRENT;
pub(super) use reader::Reader;
pub(super) use writer::Writer;
