use shuttle::thread;

use crate::wiring::Wiring;
use crate::{BlobHandle, explore};

/// Locks as an operator does, and moves one from the first output to the second.
fn transfer(input: &BlobHandle, from: &BlobHandle, to: &BlobHandle) {
    let outputs = [from.clone(), to.clone()];
    let wiring = Wiring::new(&[input.clone(), from.clone(), input.clone()], &outputs, |_, _| true);
    let (mut reads, mut writes) = ([None], [None, None]);
    wiring.lock(&mut reads, &mut writes);
    let ([Some(input)], [Some(from), Some(to)]) = (&reads, &mut writes) else {
        panic!("the input is read and both outputs are written");
    };
    assert_eq!(**input + **from + **to, 30);
    (**from, **to) = (**from - 1, **to + 1);
}

#[test]
fn operators_that_name_blobs_in_any_order_neither_deadlock_nor_overlap() {
    explore(|| {
        let blobs = [10; 3].map(BlobHandle::new);
        let threads = [[0, 1, 2], [1, 2, 0], [2, 0, 1]].map(|order| {
            let [input, from, to] = order.map(|index| blobs[index].clone());
            thread::spawn(move || transfer(&input, &from, &to))
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(blobs.map(|blob| (*blob.read(), blob.version())), [(10, 2); 3]);
    });
}
