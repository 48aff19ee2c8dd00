//! Where a run spends its time.
//!
//! ```
//! use std::sync::Arc;
//!
//! use doppio::prelude::*;
//! use doppio::profile::Profiler;
//!
//! let workspace = Workspace::new();
//! workspace.feed("x", Tensor::zeros(DType::F32, &[1000])?);
//! let net = NetDef::new("net").with_op(OperatorDef::new("Clip", ["x"], ["y"]));
//!
//! let profiler = Arc::new(Profiler::new());
//! let cx = RunContext::new(&workspace).with_observer(profiler.clone());
//! workspace.create_net(&net)?.run(&cx)?;
//!
//! let report = profiler.report();
//! assert_eq!(report.operators()[0].bytes, 8000);
//! println!("{report}");
//! # anyhow::Ok(())
//! ```

#[doc(inline)]
pub use doppio_profiler::{Profiler, Report, Row};
