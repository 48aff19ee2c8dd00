//! LMDB databases.
//!
//! LMDB's C library owns the locks and the transactions, so doppio can work beside any other
//! program that uses it. But the library maps the file and trusts it, and a truncated or damaged
//! file would crash the process. So it is never shown a page that has not been checked:
//!
//! | job | done by | the library's part |
//! | --- | --- | --- |
//! | reading | [`reader`], which parses pages with bounds checks | a read transaction keeps them from being reused |
//! | a new database | [`builder`], from the leaves up | none, as nobody else has the file yet |
//! | changing a database | [`writer`], after [`check`] has seen the pages concerned | a write transaction |
//!
//! [`environment`] shares the lock file between the threads and libraries of one process.

mod builder;
mod check;
mod environment;
mod format;
#[expect(unsafe_code, reason = "it wraps the C library")]
mod library;
mod pages;
mod reader;
#[expect(unsafe_code, reason = "it makes system calls that `std` lacks")]
mod system;
mod writer;

pub(super) use format::{check_version, is_lmdb};
pub(super) use reader::Reader;
pub(super) use writer::Writer;

/// The file in a database's folder that holds the records.
pub(super) const DATA_FILE: &str = "data.mdb";
