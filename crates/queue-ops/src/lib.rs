//! Bounded queues whose waits can always be ended, and the operators that use them.
//!
//! Each works without a net. Naming this crate, as in `use doppio_queue_ops as _;`, registers the
//! operators.
//!
//! ```
//! use doppio_queue_ops::ndarray::Array2;
//! use doppio_queue_ops::{DType, FeedQueue, Wait};
//!
//! let queue = FeedQueue::builder(2).field(&[-1, 3], DType::F32).build()?;
//! let producer = queue.producer();
//! std::thread::spawn(move || {
//!     // Dropping the producer closes the queue, even if this thread panics.
//!     (1..=4).try_for_each(|rows| producer.push(&[&Array2::<f32>::ones((rows, 3))], Wait::forever()))
//! });
//!
//! let mut total = 0.0;
//! while let Some(batch) = queue.pop(Wait::forever())? {
//!     total += batch[0].view::<f32>()?.sum();
//! }
//! assert_eq!(total, 30.0);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod blobs;
mod channel;
mod error;
mod feed;
mod meter;
mod operators;
mod rebatching;
mod ring;
mod stats;
mod sync;

pub use blobs::BlobsQueue;
pub use channel::MAX_QUEUE_CAPACITY;
pub use error::{Closed, ProducerFailed};
pub use feed::{FeedQueue, FeedQueueBuilder, FeedQueueHolder, FeedSource, Producer};
pub use rebatching::RebatchingQueue;
pub use stats::{Bottleneck, PipelineReport, QueueStats};
// What the queues take and give, so that a program needs no other crate of doppio.
#[doc(no_inline)]
pub use {
    doppio_blob::Blob,
    doppio_net::{CancelToken, Cancelled, TimedOut, Wait},
    doppio_tensor::{DType, Device, Tensor, ndarray},
};
