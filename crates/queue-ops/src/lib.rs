//! Bounded queues whose waits can always be ended, and the operators that use them.
//!
//! Each works without a net. Naming this crate, as in `use doppio_queue_ops as _;`, registers the
//! operators.
//!
//! ```
//! use doppio_queue_ops::{FeedQueue, Wait};
//! use doppio_tensor::DType;
//! use ndarray::Array2;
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

mod blobs;
mod channel;
mod error;
mod feed;
mod operators;
mod rebatching;
mod ring;
mod stats;
mod sync;

pub use blobs::BlobsQueue;
pub use doppio_net::{CancelToken, Cancelled, TimedOut, Wait};
pub use error::{Closed, ProducerFailed};
pub use feed::{FeedQueue, FeedQueueBuilder, FeedQueueHolder, FeedSource, Producer};
pub use rebatching::RebatchingQueue;
pub use stats::{Bottleneck, PipelineReport, QueueStats};
