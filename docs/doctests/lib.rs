//! Runs the Rust examples of the manual as doctests. Like a user's crate, they see only the facade.
//! They run in this folder, where a link makes `docs/examples` the path that it is in a checkout.
#![cfg(doctest)]

macro_rules! pages {
    ($($page:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] struct $page;)*
    };
}

pages! {
    Readme: "README.md",
    Checkpoints: "docs/checkpoints.md",
    Extending: "docs/extending.md",
    GeneratingText: "docs/generating-text.md",
    Onnx: "docs/onnx.md",
    Predictor: "docs/predictor.md",
    QueuesAndPlans: "docs/queues-and-plans.md",
    Serving: "docs/serving.md",
    Training: "docs/training.md",
    Tutorial: "docs/tutorial.md",
    WorkspacesAndNets: "docs/workspaces-and-nets.md",
}

#[cfg(feature = "mpi")]
pages! {
    Mpi: "docs/mpi.md",
}
