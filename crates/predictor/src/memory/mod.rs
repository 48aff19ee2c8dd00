//! Deciding where each value is stored.
//!
//! [`Homes`] says which values are one blob, because a node or a loop needs them to be.
//! [`share_buffers`] then lets blobs that are not needed at the same time take turns in one buffer.

mod buffers;
mod constants;
mod homes;
mod lifetimes;

pub(crate) use buffers::share_buffers;
pub(crate) use constants::take_constants;
pub(crate) use homes::Homes;
