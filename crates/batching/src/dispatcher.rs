//! The batcher's thread: choosing what runs next.
//!
//! The oldest request leads the next batch, so none starves. Later ones that can join it do so in
//! their order, and the rest wait for a batch of their own. The batch starts when it is full, or
//! when its leader has waited long enough.

use std::sync::Arc;

use doppio_predictor::{Predictor, Wait};
use doppio_queue_ops::{Blob, BlobsQueue};

use crate::request::Request;
use crate::{BatchOptions, batch};

pub(crate) struct Dispatcher {
    predictor: Arc<Predictor>,
    options: BatchOptions,
    queue: BlobsQueue,
    /// Taken from the queue, the oldest first.
    waiting: Vec<Request>,
}

impl Dispatcher {
    pub(crate) fn new(predictor: Arc<Predictor>, options: BatchOptions, queue: BlobsQueue) -> Self {
        Self { predictor, options, queue, waiting: Vec::new() }
    }

    /// Serves until the queue is closed and every request is answered.
    pub(crate) fn run(mut self) {
        while !self.waiting.is_empty() || self.receive(Wait::forever()) {
            while !self.queue.is_empty() && self.receive(Wait::forever()) {}
            self.waiting.retain(|request| request.reply_to.is_awaited());
            let Some(leader) = self.waiting.first() else { continue };

            let time_left = self.options.max_wait.saturating_sub(leader.arrived.elapsed());
            let (members, is_full) = self.next_batch();
            if is_full || time_left.is_zero() || !self.receive(Wait::at_most(time_left)) {
                let mut members = members.into_iter();
                let chosen = self.waiting.extract_if(.., |_| members.next() == Some(true));
                let mut requests = Vec::from_iter(chosen);
                requests.iter_mut().for_each(|request| request.place = None);
                batch::run(&self.predictor, &mut requests);
            }
        }
    }

    /// Takes one request from the queue, unless that is closed or `wait` ends.
    fn receive(&mut self, wait: Wait) -> bool {
        let mut record = [Blob::default()];
        let has_come = self.queue.pop(&mut record, wait).unwrap_or(false);
        self.waiting.extend(record[0].downcast_mut().and_then(Option::<Request>::take));
        has_come
    }

    /// For the first of the waiting requests, whether each is in the batch; and whether it is full.
    fn next_batch(&self) -> (Vec<bool>, bool) {
        let leader = &self.waiting[0];
        let mut members = vec![true];
        let mut rows = leader.rows;
        for request in &self.waiting[1..] {
            let can_join = leader.can_join(request);
            if can_join {
                rows = rows.saturating_add(request.rows);
            }
            if rows > self.options.max_rows {
                break;
            }
            members.push(can_join);
        }
        (members, rows >= self.options.max_rows)
    }
}
