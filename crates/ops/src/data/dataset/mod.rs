//! Datasets: nested records, stored as one tensor for each field.
//!
//! A field called `a:lengths` says how many entries the list `a` has in each record, and the other
//! fields under `a:` hold those entries end to end. Lists nest. [`tree`] finds a record's rows.

mod cursor;
mod edit;
mod pack;
mod shuffle;
mod tree;

const FIELDS: [(&str, &str); 1] = [("fields", "The fields' names, as `schema` gives them.")];
