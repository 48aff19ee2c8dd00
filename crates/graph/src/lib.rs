//! The typed graph that a predictor optimises, whichever format the model came in.
//!
//! A [`Graph`] is in static single assignment form. Each [`Value`] is made once, knows its users
//! and has a [`Fact`](doppio_symbolic::Fact): a type and a symbolic shape. Each [`Node`] calls a
//! function or a [`Routine`], runs subgraphs, or is [`Opaque`]. A subgraph may read any value that
//! is made before the node which runs it; [`Graph::captures`] lists those.
//!
//! A pass is usually a [`Pattern`](pattern::Pattern) and its replacement, given to [`rewrite`].
//! [`Graph::check`] says whether a pass left the graph well formed.
//!
//! This crate is internal to doppio, and may change in any release.
//!
//! ```
//! use doppio_function_registry::FuncConfig;
//! use doppio_graph::pattern::{any, call};
//! use doppio_graph::{Graph, NewNode, rewrite};
//! use doppio_signatures as _;
//! use doppio_symbolic::Fact;
//!
//! let plain = FuncConfig::new;
//! let mut graph = Graph::new();
//! let end = graph.end(Graph::ROOT);
//! let input = graph.add_parameter(Graph::ROOT, "x", Fact::default());
//! let gate = graph.insert_one(end, NewNode::call("Sigmoid", plain(), [input])?, "gate");
//! let output = graph.insert_one(end, NewNode::call("Mul", plain(), [gate, input])?, "y");
//! graph.set_results(Graph::ROOT, vec![output]);
//!
//! let x = any();
//! let swish = &x * call("Sigmoid", [&x]);
//! rewrite(&mut graph, &swish, |_, found| NewNode::call("Swish", plain(), [found[&x]]).map(Some))?;
//!
//! let names = Vec::from_iter(graph.all_nodes().into_iter().map(|node| graph[node].op.name()));
//! assert_eq!(names, ["Swish"]);
//! graph.check()?;
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod cache;
mod check;
mod contents;
mod edit;
mod evaluate;
mod facts;
mod graph;
mod ids;
mod op;
pub mod pattern;
mod port;
mod rewrite;
mod routine;

pub use cache::{KvCache, shape_of};
pub use contents::{Map, copy_contents};
pub use edit::NewNode;
pub use graph::{Graph, Node, Source, Use, Value};
pub use ids::{BlockId, NodeId, ValueId};
pub use op::{Op, Opaque};
pub use port::{Port, Size, ValueType};
pub use rewrite::rewrite;
pub use routine::{Access, Inputs, Routine};
