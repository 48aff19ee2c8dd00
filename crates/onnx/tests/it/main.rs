//! Models that are built here, written as files' bytes, and served.

mod control;
mod extension;
mod files;
mod functions;
mod in_net;
mod mutation;
mod operators;
mod serving;
mod support;
