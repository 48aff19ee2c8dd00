//! Operators that a model defines by other operators.

use doppio_onnx::__private::proto::{AttributeProto, FunctionProto, ModelProto, NodeProto};

use crate::support::*;

fn function(name: &str, nodes: impl Into<Vec<NodeProto>>) -> FunctionProto {
    FunctionProto {
        name: name.into(),
        domain: "test".into(),
        input: names("x"),
        output: names("y"),
        node: nodes.into(),
        ..Default::default()
    }
}

fn calling(call: NodeProto, functions: Vec<FunctionProto>) -> ModelProto {
    ModelProto { functions, ..model(18, graph("x", [call], "y")) }
}

#[test]
fn an_attribute_comes_from_the_call_or_else_the_default() {
    let forwarding = |line, name: &str| {
        let reference = AttributeProto {
            name: name.into(),
            ref_attr_name: "slope".into(),
            ..Default::default()
        };
        NodeProto { attribute: vec![reference], ..node(line) }
    };
    let mut inner = function("Inner", [forwarding("y = LeakyRelu(x)", "alpha")]);
    inner.attribute_proto = node("y = Default()").with("slope", 0.5).attribute;
    let functions = vec![function("Outer", [forwarding("y = test.Inner(x)", "slope")]), inner];
    let call = node("y = test.Outer(x)");
    for (call, expected) in [(call.clone(), -4.0f32), (call.with("slope", 0.25), -2.0)] {
        check(&calling(call, functions.clone()), &[&vector(&[-8.0f32])], &[&vector(&[expected])]);
    }
}

#[test]
fn functions_without_an_end_are_refused_before_they_are_expanded() {
    let chain = |len: usize, body: fn(usize) -> Vec<NodeProto>| {
        let mut functions =
            Vec::from_iter((0..len).map(|at| function(&format!("F{at}"), body(at + 1))));
        functions.push(function(&format!("F{len}"), [node("y = Relu(x)")]));
        refusal(load(&calling(node("y = test.F0(x)"), functions)))
    };
    assert_eq!(chain(1, |_| vec![node("y = test.F0(x)")]), "function `F0` calls itself");
    assert!(
        chain(1000, |next| vec![node(&format!("y = test.F{next}(x)"))]).contains("nest more than")
    );
    let twice =
        |next| vec![node(&format!("a = test.F{next}(x)")), node(&format!("y = test.F{next}(a)"))];
    assert!(chain(40, twice).contains("expands to more than"));
}
