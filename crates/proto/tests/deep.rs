//! Nesting past protobuf's usual limit. It has a process of its own, since it raises that limit.

use doppio_proto::{Definition, ExecutionStep, MAX_MESSAGE_DEPTH, NetDef, OperatorDef, PlanDef};

#[test]
fn every_way_to_nest_loads_up_to_the_ceiling() {
    MAX_MESSAGE_DEPTH.set(400).unwrap();
    assert!(MAX_MESSAGE_DEPTH.set(401).is_err());

    let op = OperatorDef::new("Do", ["x"], ["y"]).with_arg("before", [1.5, 2.5]);
    let net = |name| NetDef::new(name).with_op(op.clone());
    let nest = |levels, wrap: &dyn Fn(NetDef) -> NetDef| {
        PlanDef::new("plan").with_net((0..levels).fold(net("inner"), |inner, _| wrap(inner)))
    };
    let steps = (1..400).fold(ExecutionStep::new("inner"), |inner, _| {
        ExecutionStep::new("outer").with_substep(inner).with_iterations(2)
    });
    let plans = [
        PlanDef::new("plan").with_step(steps),
        nest(132, &|inner| net("one").with_op(op.clone().with_arg("net", inner))),
        nest(198, &|inner| net("many").with_arg("nets", [inner, net("sibling")])),
    ];
    for plan in plans {
        assert!(PlanDef::from_bytes(&plan.to_binary()).unwrap() == plan);
        assert!(PlanDef::from_bytes(plan.to_text().as_bytes()).unwrap() == plan.clone());
    }
}
