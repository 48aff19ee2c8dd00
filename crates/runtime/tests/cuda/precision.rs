//! This runs as it is, and again with `DOPPIO_TF32=1`.

use doppio::cuda::__private::allows_tf32;
use doppio::prelude::*;

use crate::{GPU, feed, is_set, net_on, values};

#[test]
#[ignore = "needs a GPU"]
fn products_keep_all_their_bits_unless_tf32_is_allowed() {
    const SIZE: usize = 64;
    // TF32 rounds this to 1.
    const FINE: f32 = 1.0 + 1.0 / 8192.0;
    assert_eq!(allows_tf32(), is_set("DOPPIO_TF32", "1"));
    let workspace = Workspace::new();
    let identity = Vec::from_iter((0..SIZE * SIZE).map(|at| f32::from(at % (SIZE + 1) == 0)));
    feed(&workspace, "x", &Tensor::from_slice(&[SIZE, SIZE], &[FINE; SIZE * SIZE]).unwrap());
    feed(&workspace, "w", &Tensor::from_slice(&[SIZE, SIZE], &identity).unwrap());
    feed(&workspace, "image", &Tensor::from_slice(&[1, SIZE, 8, 8], &[FINE; SIZE * 64]).unwrap());
    feed(&workspace, "filter", &Tensor::from_slice(&[SIZE, SIZE, 1, 1], &identity).unwrap());
    let net = "op { type: 'MatMul' input: ['x', 'w'] output: 'product' }
        op { type: 'Conv' input: ['image', 'filter'] output: 'convolved' arg { name: 'kernel' i: 1 } }";
    workspace.run_net_once(&net_on(GPU, net)).unwrap();

    // A real library may keep the bits even so, as it does before the A100.
    let always_rounds = doppio::cuda::device_name(0).unwrap() == "emulated device";
    let allowed: &[f32] = match (allows_tf32(), always_rounds) {
        (false, _) => &[FINE],
        (true, false) => &[FINE, 1.0],
        (true, true) => &[1.0],
    };
    for name in ["product", "convolved"] {
        let found = values(&workspace.fetch(name).unwrap());
        assert!(found.iter().all(|y| allowed.contains(y)), "{name} starts with {}", found[0]);
    }
}
