use serde_json::{Value, json};

use super::*;

fn xor(batching: BatchOptions, timeout: Duration) -> Arc<Service> {
    let model = Model::from_bytes(include_bytes!("../../xor.onnx")).unwrap();
    Service::new(model, batching, timeout).unwrap()
}

async fn ask(service: &Arc<Service>, shape: [usize; 2], data: Value) -> Result<Value, StatusCode> {
    let inputs = serde_json::from_value(json!([{"shape": shape, "data": data}])).unwrap();
    let answer = run(State(Arc::clone(service)), Json(inputs)).await;
    answer.map(|Json(outputs)| json!(outputs)).map_err(|(status, _)| status)
}

#[tokio::test]
async fn only_a_bad_request_gets_400() {
    let service = xor(BatchOptions::new(), Duration::MAX);
    let answer = ask(&service, [2, 2], json!([0, 1, 1, 1])).await;
    assert_eq!(answer, Ok(json!([{"shape": [2, 1], "data": [1.0, 0.0]}])));
    for (shape, data) in [([1, 3], json!([0, 1, 1])), ([1, 2], json!([0])), ([1, 1], json!("a"))] {
        assert_eq!(ask(&service, shape, data).await, Err(StatusCode::BAD_REQUEST));
    }
    assert_eq!(failure(anyhow::anyhow!("a fault")).0, StatusCode::INTERNAL_SERVER_ERROR);
}

#[tokio::test]
async fn a_request_that_waits_too_long_gets_504_and_one_with_no_room_503() {
    let never_starts = BatchOptions::new().max_wait(Duration::MAX).capacity(1);
    let service = xor(never_starts, Duration::from_millis(10));
    let request = || ask(&service, [1, 2], json!([0, 1]));
    assert_eq!(
        tokio::join!(request(), request()),
        (Err(StatusCode::GATEWAY_TIMEOUT), Err(StatusCode::SERVICE_UNAVAILABLE))
    );
}
