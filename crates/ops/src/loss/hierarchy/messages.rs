//! The protobuf messages that describe a hierarchy, with the fields that are read.

use prost::Message;

#[derive(Clone, Message)]
pub(super) struct Tree {
    #[prost(message, optional, tag = "1")]
    pub(super) root: Option<Node>,
}

/// Its branches are its children, and then its words.
#[derive(Clone, Message)]
pub(super) struct Node {
    #[prost(message, repeated, tag = "1")]
    pub(super) children: Vec<Node>,
    #[prost(int32, repeated, packed = "false", tag = "2")]
    pub(super) words: Vec<i32>,
    /// The first of its rows of the weights.
    #[prost(int32, optional, tag = "3")]
    pub(super) offset: Option<i32>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub(super) name: Option<Vec<u8>>,
}

/// A tree, as the path from its root to each word.
#[derive(Clone, Message)]
pub(super) struct Hierarchy {
    #[prost(message, repeated, tag = "2")]
    pub(super) paths: Vec<Path>,
}

#[derive(Clone, Message)]
pub(super) struct Path {
    #[prost(int32, tag = "1")]
    pub(super) word: i32,
    #[prost(message, repeated, tag = "2")]
    pub(super) choices: Vec<Choice>,
}

/// One node on a path.
#[derive(Clone, Message)]
pub(super) struct Choice {
    /// The first of its rows of the weights.
    #[prost(int32, tag = "1")]
    pub(super) offset: i32,
    #[prost(int32, tag = "2")]
    pub(super) branches: i32,
    /// The branch that the path takes.
    #[prost(int32, tag = "3")]
    pub(super) taken: i32,
}
