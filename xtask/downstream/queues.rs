//! Passes batches between two threads, with no crate but `doppio-queue-ops`.

use doppio_queue_ops::ndarray::Array2;
use doppio_queue_ops::{DType, FeedQueue, Wait};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let queue = FeedQueue::builder(2).field(&[-1, 3], DType::F32).build()?;
    let producer = queue.producer();
    std::thread::spawn(move || {
        let push = |rows| producer.push(&[&Array2::<f32>::ones((rows, 3))], Wait::forever());
        producer.finish((1..=100).try_for_each(push));
    });

    let mut total = 0.0;
    while let Some(batch) = queue.pop(Wait::forever())? {
        total += batch[0].view::<f32>()?.sum();
    }
    assert_eq!(total, 3.0 * 5050.0);
    Ok(())
}
