//! The primitives under [`BlobHandle`](crate::BlobHandle). The model checker swaps in its own.

pub(crate) use std::sync::atomic::AtomicU64;

pub(crate) use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
