//! Serves an ONNX model over HTTP, in batches and within limits of time and memory.
//!
//! `POST /run` takes a JSON list of the model's inputs, and answers with a list of its outputs.

mod json;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use doppio_batching::{BatchOptions, Batcher, QueueFull};
use doppio_onnx::{InvalidInput, Model, OverMemoryLimit, Predictor, PredictorOptions};
use tokio::net::TcpListener;

use crate::json::JsonTensor;

const TIMEOUT: Duration = Duration::from_secs(2);
const MEMORY_LIMIT: usize = 256 << 20;

struct Service {
    predictor: Arc<Predictor>,
    batcher: Batcher,
    timeout: Duration,
}

type Failure = (StatusCode, String);

#[tokio::main]
async fn main() -> Result<()> {
    let [_, model, address] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: service-example MODEL.onnx ADDRESS:PORT");
    };
    let service = Service::new(Model::open(model)?, BatchOptions::new(), TIMEOUT)?;
    let listener = TcpListener::bind(address).await.context("cannot listen")?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/run", post(run)).with_state(service)).await?)
}

impl Service {
    fn new(model: Model, batching: BatchOptions, timeout: Duration) -> Result<Arc<Self>> {
        let options = PredictorOptions::new().memory_limit(MEMORY_LIMIT);
        let predictor = Arc::new(model.into_predictor_with(&options)?);
        let batcher = Batcher::new(Arc::clone(&predictor), batching)?;
        Ok(Arc::new(Self { predictor, batcher, timeout }))
    }
}

async fn run(
    State(service): State<Arc<Service>>,
    Json(inputs): Json<Vec<JsonTensor>>,
) -> Result<Json<Vec<JsonTensor>>, Failure> {
    let inputs = json::decode(&inputs, service.predictor.input_ports())
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))?;
    let reply = service.batcher.submit(inputs).map_err(failure)?;
    // A timeout drops the reply, as does a client that goes away. That withdraws the request.
    let outcome = tokio::time::timeout(service.timeout, reply).await;
    let outputs = outcome.map_err(|late| (StatusCode::GATEWAY_TIMEOUT, late.to_string()))?;
    outputs.and_then(|outputs| json::encode(&outputs)).map(Json).map_err(failure)
}

fn failure(error: anyhow::Error) -> Failure {
    let status = if error.is::<InvalidInput>() {
        StatusCode::BAD_REQUEST
    } else if error.is::<OverMemoryLimit>() {
        StatusCode::PAYLOAD_TOO_LARGE
    } else if error.is::<QueueFull>() {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        eprintln!("{error:#}");
        return (StatusCode::INTERNAL_SERVER_ERROR, "internal error".into());
    };
    (status, format!("{error:#}"))
}
