//! Locks that the child of a fork can go on using.
//!
//! An ordinary lock that another thread holds at a fork stays locked in the child for ever.
//! `parking_lot` moreover keeps one global table of sleeping threads, which the child inherits full
//! of pointers into dead stacks. These locks have its interface, and add three rules:
//!
//! - A fork waits for exclusive holders (see [`delay_fork`](crate::delay_fork)), so the child gets
//!   data that is whole.
//! - The child forgets the parent's readers and waiters.
//! - A lock whose exclusive holder the fork could not wait for is *abandoned*. Its data may be half
//!   written, so it is never read or dropped. Methods that end in `_or` replace it, `checked_lock`
//!   fails, and the plain ones panic. Use those only for locks that are held briefly.
//!
//! The thread that forks may hold guards, and drop them in the child. Until it has, no other code in
//! the child may write the data that they guard, as the child takes them for a dead thread's.

mod lazy;
mod mutex;
mod raw;
mod rwlock;

pub use lazy::LazyLock;
pub use mutex::{Mutex, MutexGuard};
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
