//! Running one batch, so that each request gets what it would have got alone.
//!
//! A batch that fails is cut in two, and each half is tried again. So one bad request among `n`
//! costs about `2 log n` further runs, and only its own caller sees the error.

use anyhow::{Result, ensure};
use doppio_predictor::{CancelToken, Predictor, Wait};
use doppio_tensor::{Shape, Tensor};

use crate::request::Request;

pub(crate) fn run(predictor: &Predictor, requests: &mut [Request]) {
    let watchers = Vec::from_iter(requests.iter().map(|request| request.reply_to.watcher()));
    let is_withdrawn = move || !watchers.iter().any(|is_awaited| is_awaited());
    if is_withdrawn() {
        return;
    }
    let cancel = CancelToken::polling(is_withdrawn);
    if let [request] = requests {
        return request.reply_to.send(compute(predictor, &request.inputs, &cancel));
    }
    match run_joined(predictor, requests, &cancel) {
        Ok(results) => {
            for (request, outputs) in requests.iter_mut().zip(results) {
                request.reply_to.send(Ok(outputs));
            }
        }
        Err(_) => {
            let (older, newer) = requests.split_at_mut(requests.len() / 2);
            run(predictor, older);
            run(predictor, newer);
        }
    }
}

fn compute(predictor: &Predictor, inputs: &[Tensor], cancel: &CancelToken) -> Result<Vec<Tensor>> {
    let named = Vec::from_iter(predictor.positional_inputs(inputs.len())?.zip(inputs));
    predictor.run_within(&named, Wait::until_cancelled(cancel))
}

/// The outputs of each request.
fn run_joined(
    predictor: &Predictor,
    requests: &[Request],
    cancel: &CancelToken,
) -> Result<Vec<Vec<Tensor>>> {
    let rows = requests.iter().map(|request| request.rows).sum();
    let inputs = (0..requests[0].inputs.len()).map(|input| join(requests, input, rows));
    let outputs = compute(predictor, &inputs.collect::<Result<Vec<_>>>()?, cancel)?;

    let mut results = Vec::from_iter(requests.iter().map(|_| Vec::new()));
    for output in &outputs {
        ensure!(output.shape().first() == Some(&rows), "an output does not have {rows} rows");
        let mut start = 0;
        for (request, result) in requests.iter().zip(&mut results) {
            let part = result.push_mut(zeros_like(output, request.rows)?);
            part.copy_range(0, output, start, part.len())?;
            start += part.len();
        }
    }
    Ok(results)
}

fn join(requests: &[Request], input: usize, rows: usize) -> Result<Tensor> {
    let mut joined = zeros_like(&requests[0].inputs[input], rows)?;
    let mut start = 0;
    for part in requests.iter().map(|request| &request.inputs[input]) {
        joined.copy_range(start, part, 0, part.len())?;
        start += part.len();
    }
    Ok(joined)
}

fn zeros_like(tensor: &Tensor, rows: usize) -> Result<Tensor> {
    let mut shape = Shape::from(tensor.shape());
    shape[0] = rows;
    Tensor::zeros(tensor.dtype(), &shape)
}
