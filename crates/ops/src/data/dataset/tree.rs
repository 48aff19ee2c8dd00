//! Which rows of each field belong to which records.
//!
//! Fields that have a row for the same things form a *domain*. Domain 0 has a row for each record.
//! Each field of lengths opens another, with a row for each entry of its lists. A run of records is
//! thus one range of rows in every domain, and each range's size is the sum of the lengths in the
//! range of the enclosing domain.

use std::ops::Range;

use anyhow::{Result, ensure};
use doppio_net::{Input, Io, OpContext};
use smallvec::SmallVec;

use crate::rows;

/// A row number in each domain.
pub(super) type Offsets = SmallVec<[usize; 8]>;

/// The structure of a dataset, as its fields' names tell it.
#[derive(Clone)]
pub(super) struct Tree {
    names: Vec<String>,
    /// The domain of each field.
    domains: Vec<usize>,
    /// The field of lengths that opens each domain after the first.
    lists: Vec<usize>,
}

impl Tree {
    pub(super) fn of(cx: &OpContext) -> Result<Self> {
        Self::new(cx.required_arg("fields")?)
    }

    pub(super) fn new(names: Vec<String>) -> Result<Self> {
        ensure!(!names.is_empty(), "a dataset needs at least one field");
        let prefix = |field: usize| names[field].strip_suffix("lengths");
        let is_list = |&field: &usize| {
            prefix(field).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(':'))
        };
        let lists = Vec::from_iter((0..names.len()).filter(is_list));

        let mut domains = Vec::with_capacity(names.len());
        for (field, name) in names.iter().enumerate() {
            // As in Caffe2, a `lengths` at the very top encloses nothing.
            let encloses = |&(_, &list): &(usize, &usize)| {
                list != field
                    && prefix(list)
                        .is_some_and(|prefix| !prefix.is_empty() && name.starts_with(prefix))
            };
            let enclosing = lists.iter().enumerate().filter(encloses);
            let innermost = enclosing.max_by_key(|&(_, &list)| names[list].len());
            if let Some((_, &list)) = innermost {
                ensure!(list < field, "field `{name}` must come after `{}`", names[list]);
            }
            domains.push(innermost.map_or(0, |(position, _)| position + 1));
        }
        Ok(Self { names, domains, lists })
    }

    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    pub(super) fn domain_count(&self) -> usize {
        self.lists.len() + 1
    }

    pub(super) fn domain_of(&self, field: usize) -> usize {
        self.domains[field]
    }

    /// Where the first record starts.
    pub(super) fn start(&self) -> Offsets {
        Offsets::from_elem(0, self.domain_count())
    }

    /// Fails unless `found` is the number of fields.
    pub(super) fn check_count(&self, found: usize, what: &str) -> Result<()> {
        let expected = self.names.len();
        ensure!(found == expected, "expected {what} for each of {expected} fields, found {found}");
        Ok(())
    }

    /// The dataset whose fields are the inputs from `first` on.
    pub(super) fn inputs<'a, 'run: 'a>(
        &'a self,
        io: &Io<'run>,
        first: usize,
    ) -> Result<Dataset<'a>> {
        self.dataset((first..io.input_count()).map(|index| io.input(index)))
    }

    pub(super) fn dataset<'a>(
        &'a self,
        fields: impl ExactSizeIterator<Item = Result<Input<'a>>>,
    ) -> Result<Dataset<'a>> {
        self.check_count(fields.len(), "an input")?;
        let fields: SmallVec<_> = fields.collect::<Result<_>>()?;
        let mut sizes = Offsets::from_elem(usize::MAX, self.domain_count());
        for (&field, &domain) in fields.iter().zip(&self.domains) {
            sizes[domain] = sizes[domain].min(rows::count(field)?);
        }
        Ok(Dataset { tree: self, fields, sizes })
    }
}

/// A tree together with the tensors of its fields.
pub(super) struct Dataset<'a> {
    tree: &'a Tree,
    fields: SmallVec<[Input<'a>; 16]>,
    /// The rows that all the fields of each domain have.
    sizes: Offsets,
}

impl<'a> Dataset<'a> {
    /// The number of records.
    pub(super) fn len(&self) -> usize {
        self.sizes[0]
    }

    /// Each field, with its domain.
    pub(super) fn fields(&self) -> impl Iterator<Item = (Input<'a>, usize)> {
        self.fields.iter().copied().zip(self.tree.domains.iter().copied())
    }

    /// The offsets `count` records after `start`, or at the end if that comes first.
    pub(super) fn advance(&self, start: &[usize], count: usize) -> Result<Offsets> {
        ensure!(
            start[0] <= self.len(),
            "the cursor is at record {}, but the dataset has only {}",
            start[0],
            self.len()
        );
        let mut end = Offsets::new();
        end.push(start[0].saturating_add(count).min(self.len()));
        for (&list, domain) in self.tree.lists.iter().zip(1..) {
            let outer = self.tree.domains[list];
            let entries = total(self.fields[list], start[outer]..end[outer])?;
            let offset = start[domain].saturating_add(entries);
            ensure!(
                offset <= self.sizes[domain],
                "the lengths in `{}` add up to {offset}, but their values have {} rows",
                self.tree.names[list],
                self.sizes[domain]
            );
            end.push(offset);
        }
        Ok(end)
    }

    /// Fails unless every row of every field belongs to a record.
    pub(super) fn check_consistent(&self) -> Result<()> {
        let end = self.advance(&self.tree.start(), usize::MAX)?;
        for ((field, domain), name) in self.fields().zip(&self.tree.names) {
            if field.shape()[0] != end[domain] {
                return Err(field.mismatch(format_args!("{} rows in field `{name}`", end[domain])));
            }
        }
        Ok(())
    }
}

fn total(lengths: Input, range: Range<usize>) -> Result<usize> {
    // A field without rows may still have the type of its placeholder.
    if range.is_empty() {
        return Ok(0);
    }
    lengths.dims::<1>()?;
    lengths.data::<i32>()?[range].iter().try_fold(0usize, |sum, &length| {
        let length = usize::try_from(length).map_err(|_| lengths.mismatch("no negative length"))?;
        Ok(sum.saturating_add(length))
    })
}
