//! How far predictions are from their labels.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod cross_entropy;
mod sigmoid;
mod softmax;
mod summary;
