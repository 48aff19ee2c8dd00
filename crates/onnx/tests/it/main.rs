//! Models that are built here, written as files' bytes, and served.

mod control;
mod extension;
mod files;
mod functions;
mod operators;
mod serving;
mod support;
