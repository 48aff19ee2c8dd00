//! What a service relies on: types, errors that say who is to blame, deadlines and memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use doppio_net::{Io, Observer, OperatorEvent, register_operator};
use doppio_predictor::{
    CancelToken, Cancelled, InvalidInput, OverMemoryLimit, Port, Predictor, PredictorOptions, Size,
    TimedOut, ValueType, Wait,
};
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::__private::allocated_bytes;
use doppio_tensor::{DType, Tensor};

use crate::{fill, message, model, row};

fn load(options: PredictorOptions, ops: impl IntoIterator<Item = OperatorDef>) -> Predictor {
    options.load(NetDef::default(), NetDef::default().with_ops(ops)).unwrap()
}

fn described(ports: &[Port]) -> Vec<String> {
    ports.iter().map(|port| format!("{}: {}", port.name, port.value_type)).collect()
}

/// The product of a column and a row: a small request for a large result.
fn outer_product(options: PredictorOptions) -> Predictor {
    load(options, [OperatorDef::new("MatMul", ["x", "x"], ["y"]).with_arg("trans_a", 1)])
}

#[test]
fn ports_follow_from_the_first_layer_or_from_a_declaration() {
    let init = NetDef::default().with_op(fill("w", &[4, 3, 1, 1], &[1.0; 12]));
    let conv = OperatorDef::new("Conv", ["x", "w"], ["y"]).with_arg("kernel", 1);
    let net = NetDef::default().with_op(conv);
    let guessed = Predictor::new(init.clone(), net.clone()).unwrap();
    assert_eq!(described(guessed.input_ports()), ["x: float32[x.0, 3, x.2, x.3]"]);
    assert_eq!(described(guessed.output_ports()), ["y: float32[x.0, 4, x.2, x.3]"]);

    let sizes = vec![Size::Named("batch".into()), Size::Fixed(3), Size::Fixed(2), Size::Any];
    let image = ValueType::Tensor(DType::F32, Some(sizes));
    let options = PredictorOptions::new().declare_input("x", image.clone());
    let declared = options.load(init.clone(), net.clone()).unwrap();
    assert_eq!(described(declared.output_ports()), ["y: float32[batch, 4, 2, ?]"]);
    assert_eq!(
        message(declared.run(&[&Tensor::zeros(DType::F32, &[1, 3, 5, 5]).unwrap()])),
        "input `x`: expected float32[batch, 3, 2, ?], found float32[1, 3, 5, 5]"
    );
    assert!(message(options.declare_input("z", image).load(init, net)).contains("declare `z`"));
}

#[test]
fn ports_follow_the_order_in_any_spelling() {
    let init = NetDef::default().with_op(fill("w", &[4, 1, 1, 3], &[1.0; 12]));
    for order in ["NHWC", "nhwc"] {
        let conv = OperatorDef::new("Conv", ["x", "w"], ["y"]).with_arg("kernel", 1);
        let net = NetDef::default().with_op(conv.with_arg("order", order));
        let predictor = Predictor::new(init.clone(), net).unwrap();
        assert_eq!(described(predictor.input_ports()), ["x: float32[x.0, x.1, x.2, 3]"]);
    }
}

#[test]
fn a_bad_request_is_told_from_a_fault() {
    fn broken(_: &mut Io) -> anyhow::Result<()> {
        std::panic::resume_unwind(Box::new("a bug"))
    }
    register_operator! {
        /// Always panics.
        Broken = |_| Ok(broken), inputs: 1, outputs: 1, pure: true;
    }
    let (init, predict) = model();
    let predictor = Predictor::new(init, predict).unwrap();
    let x = row(&[1.0, 2.0]);
    for outcome in [
        predictor.run(&[&x, &x, &x]),
        predictor.run_named(&[("z", &x)]),
        predictor.run_named(&[("w", &x)]),
        predictor.run(&[&row(&[1.0])]),
    ] {
        assert!(outcome.unwrap_err().is::<InvalidInput>());
    }
    let faulty = load(PredictorOptions::new(), [OperatorDef::new("Broken", ["x"], ["y"])]);
    assert!(faulty.run_named(&[]).unwrap_err().is::<InvalidInput>());
    assert!(!faulty.run(&[&x]).unwrap_err().is::<InvalidInput>());
}

#[test]
fn a_deadline_or_a_dropped_guard_stops_a_run_inside_its_only_operator() {
    #[derive(Default)]
    struct Finished(AtomicUsize);
    impl Observer for Finished {
        fn operator_finished(&self, _: &OperatorEvent) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    // The product would take seconds.
    let large = Tensor::from_slice(&[4000, 4000], &vec![1.0f32; 16_000_000]).unwrap();
    for threads in [1, 3] {
        let predictor = outer_product(PredictorOptions::new().threads(threads));
        let late = predictor.run_within(&[("x", &large)], Wait::at_most(Duration::from_millis(5)));
        assert!(late.unwrap_err().is::<TimedOut>());

        let cancel = CancelToken::new();
        let finished = Arc::new(Finished::default());
        let mut session = predictor.session().unwrap();
        session.feed("x", &large).unwrap();
        let outcome = session.run_with(|cx| {
            let guard = cancel.cancel_on_drop();
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(5));
                drop(guard);
            });
            cx.with_cancel_token(cancel).with_observer(finished.clone())
        });
        assert!(outcome.unwrap_err().is::<Cancelled>());
        assert_eq!(finished.0.load(Relaxed), 0);

        session.feed("x", &row(&[3.0])).unwrap();
        session.run_within(Wait::at_most(Duration::MAX)).unwrap();
        assert_eq!(session.outputs().unwrap(), [row(&[9.0])]);
    }
}

#[test]
fn a_memory_limit_refuses_a_large_request_before_it_allocates() {
    let predictor = outer_product(PredictorOptions::new().memory_limit(1 << 20));
    let before = allocated_bytes();
    assert!(predictor.run(&[&row(&[1.0; 600])]).unwrap_err().is::<OverMemoryLimit>());
    assert!(allocated_bytes() - before < 10_000);
    assert_eq!(predictor.run(&[&row(&[1.0; 500])]).unwrap()[0].shape(), [500, 500]);
}

#[test]
fn neither_retries_nor_growing_requests_creep_past_a_memory_limit() {
    // It makes three tensors of the size of the product.
    let ops = [
        OperatorDef::new("MatMul", ["x", "x"], ["y"]).with_arg("trans_a", 1),
        OperatorDef::new("Concat", ["y", "y"], ["z", "sizes"]).with_arg("axis", 0),
    ];
    let predictor = load(PredictorOptions::new().memory_limit(10_000_000), ops);
    let run = |columns: usize| predictor.run(&[&row(&vec![1.0; columns])]).map(drop);
    for _ in 0..3 {
        assert!(run(1000).unwrap_err().is::<OverMemoryLimit>());
    }
    run(900).unwrap();
    assert!([1000, 1100, 1200].into_iter().any(|columns| run(columns).is_err()));
}

#[test]
fn buffers_stay_flat_over_many_shapes_and_go_after_a_huge_request() {
    let predictor = outer_product(PredictorOptions::new());
    let start = allocated_bytes();
    let held_after = |rows: usize, columns: usize| {
        predictor.run(&[&Tensor::zeros(DType::F32, &[rows, columns]).unwrap()]).unwrap();
        allocated_bytes() - start
    };
    let largest = held_after(20, 50);
    assert!((1..=20).all(|rows| (1..=50).all(|columns| held_after(rows, columns) < 2 * largest)));
    assert_eq!(held_after(1, 3000), 0);
    // Large requests that follow each other keep theirs, for some seconds.
    assert!((0..5).any(|_| held_after(1, 3000) > 36_000_000));
}
