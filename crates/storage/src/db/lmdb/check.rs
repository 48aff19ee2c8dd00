//! Checking the pages that a write transaction will touch, before the library does.
//!
//! A put touches the path from the root to its key's leaf, the overflow pages of the value that it
//! replaces, and the free list. So the cost of a check follows the size of the commit, and not that
//! of the database. Only emptying a database visits all of it.

use anyhow::{Context, Result, bail, ensure};

use super::format::{
    DAMAGED, MAX_DEPTH, MAX_KEY_LENGTH, META_PAGES, Meta, NO_PAGE, Node, Page, Target, Tree,
    integer, max_node_size, meta, page, short,
};
use super::pages::Pages;

/// The records that a transaction will replace or remove.
#[derive(Clone, Copy)]
pub(super) enum Touched<'a> {
    /// Those with these keys, which are sorted.
    Keys(&'a [Vec<u8>]),
    All,
}

impl Touched<'_> {
    fn within(self, bounds: Bounds) -> Self {
        let Self::Keys(keys) = self else { return self };
        let before = |bound: &[u8]| keys.partition_point(|key| key.as_slice() < bound);
        Self::Keys(&keys[before(bounds.low)..bounds.high.map_or(keys.len(), before)])
    }

    fn contains(self, key: &[u8]) -> bool {
        let Self::Keys(keys) = self else { return true };
        keys.binary_search_by(|other| other.as_slice().cmp(key)).is_ok()
    }
}

/// The keys that belong under a page: from `low`, and up to but without `high`.
#[derive(Clone, Copy, Default)]
struct Bounds<'a> {
    low: &'a [u8],
    high: Option<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq)]
enum TreeKind {
    Records,
    FreeList,
}

/// Checks what the library reads when it opens a file.
pub(super) fn check_header(pages: &mut Pages) -> Result<()> {
    /// Pages that a transaction took and freed again are never written, so the file may end early.
    const MAX_UNWRITTEN_PAGES: u64 = 1 << 24;
    let newest = pages.newest()?;
    ensure!(
        (4096..=1 << 15).contains(&newest.page_size),
        "an LMDB with pages of {} bytes is not supported",
        newest.page_size
    );
    let written = pages.size() / newest.page_size as u64;
    for meta in [pages.meta(0)?, pages.meta(1)?] {
        ensure!((1..written + MAX_UNWRITTEN_PAGES).contains(&meta.last_page), DAMAGED);
        ensure!(meta.transaction < 1 << 62, DAMAGED);
    }
    Ok(())
}

/// Checks what the transaction with this number will touch. The caller holds the write lock.
pub(super) fn check_pages(pages: &mut Pages, transaction: u64, touched: Touched) -> Result<()> {
    check_header(pages)?;
    let newest = pages.newest()?;
    ensure!(
        transaction > newest.transaction,
        "its lock file is behind its data file; every program must close it, and open it again"
    );
    // Transactions take turns at the two meta pages.
    let meta = pages.meta((transaction - 1) % META_PAGES)?;
    ensure!(meta.records.root == newest.records.root, DAMAGED);
    ensure!(meta.free_list.key_flags == meta::INTEGER_KEYS, DAMAGED);
    ensure!(
        meta.records.key_flags == 0,
        "an LMDB with duplicate, integer or reversed keys cannot be changed"
    );
    let claimed = vec![0; usize::try_from(meta.last_page / 64 + 1)?];
    let mut checker = Checker { pages, meta, claimed };
    checker.tree(TreeKind::Records, meta.records, touched)?;
    checker.tree(TreeKind::FreeList, meta.free_list, Touched::All)
}

struct Checker<'a> {
    pages: &'a Pages,
    meta: Meta,
    /// A bit for each page that was met, in use or free. No page may be met twice.
    claimed: Vec<u64>,
}

impl Checker<'_> {
    fn tree(&mut self, kind: TreeKind, tree: Tree, touched: Touched) -> Result<()> {
        ensure!(usize::from(tree.depth) < MAX_DEPTH, DAMAGED);
        match (tree.root, tree.depth) {
            (NO_PAGE, 0) => Ok(()),
            (NO_PAGE, _) | (_, 0) => bail!(DAMAGED),
            (root, depth) => self.subtree(kind, root, depth - 1, Bounds::default(), touched),
        }
    }

    fn subtree(
        &mut self,
        kind: TreeKind,
        number: u64,
        height: u16,
        bounds: Bounds,
        touched: Touched,
    ) -> Result<()> {
        self.claim(number)?;
        let page = self.pages.page(number)?;
        let is_branch = height > 0;
        let nodes = self.nodes_of(&page, is_branch)?;

        // The library finds a key by bisection, and must end up on the pages that are checked here.
        // It ignores a branch's first key.
        let searched = &nodes[usize::from(is_branch)..];
        let keys = searched.iter().map(|node| sort_key(kind, node.key));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let is_within = |key: &[u8]| bounds.low <= key && bounds.high.is_none_or(|high| key < high);
        ensure!(keys.is_sorted_by(|a, b| a < b) && keys.iter().all(|key| is_within(key)), DAMAGED);

        for (index, node) in nodes.iter().enumerate() {
            match node.target {
                Target::Child(child) => {
                    let bounds = Bounds {
                        low: if index == 0 { bounds.low } else { &keys[index - 1] },
                        high: keys.get(index).map(Vec::as_slice).or(bounds.high),
                    };
                    match touched.within(bounds) {
                        Touched::Keys([]) => self.claim(child)?,
                        touched => self.subtree(kind, child, height - 1, bounds, touched)?,
                    }
                }
                Target::Value(value) if kind == TreeKind::FreeList => self.free_pages(value)?,
                Target::Overflow { first_page, length } if touched.contains(node.key) => {
                    self.overflow(first_page, length)?;
                    if kind == TreeKind::FreeList {
                        let mut value = Vec::new();
                        self.pages.read_overflow(first_page, length, &mut value)?;
                        self.free_pages(&value)?;
                    }
                }
                Target::Value(_) | Target::Overflow { .. } => {}
            }
        }
        Ok(())
    }

    /// The page's nodes, once it is known that they lie side by side after its free space.
    fn nodes_of<'p>(&self, page: &'p Page, is_branch: bool) -> Result<Vec<Node<'p>>> {
        let flags = if is_branch { page::BRANCH } else { page::LEAF };
        ensure!(page.field(page::FLAGS)? == flags, DAMAGED);
        let nodes = (0..).map_while(|index| page.node(index).transpose());
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        ensure!(nodes.len() > usize::from(is_branch), DAMAGED);
        ensure!(
            nodes.iter().all(|node| node.key.len() <= MAX_KEY_LENGTH),
            "an LMDB with keys of over {MAX_KEY_LENGTH} bytes cannot be changed"
        );

        let free_start = usize::from(page.field(page::FREE_START)?);
        let mut end = usize::from(page.field(page::FREE_END)?);
        ensure!(free_start == page::HEADER + 2 * nodes.len() && free_start <= end, DAMAGED);
        let mut extents: Vec<_> = nodes.iter().map(|node| &node.extent).collect();
        extents.sort_by_key(|extent| extent.start);
        for extent in extents {
            ensure!(extent.start == end && extent.start.is_multiple_of(2), DAMAGED);
            ensure!(extent.len() <= max_node_size(self.meta.page_size), DAMAGED);
            end = extent.end.next_multiple_of(2);
        }
        ensure!(end == self.meta.page_size, DAMAGED);
        Ok(nodes)
    }

    fn overflow(&mut self, first_page: u64, length: usize) -> Result<()> {
        let start = self.pages.start_of(first_page);
        let mut header = Vec::new();
        self.pages.read(start, page::HEADER, &mut header)?;
        ensure!(integer(&header, 0, 8)? == first_page, DAMAGED);
        ensure!(short(&header, page::FLAGS)? == page::OVERFLOW, DAMAGED);
        let run_length = integer(&header, page::RUN_LENGTH, 4)?;
        ensure!((page::HEADER + length) as u64 <= self.pages.start_of(run_length), DAMAGED);
        self.pages.expect(self.pages.start_of(first_page + run_length))?;
        (first_page..first_page + run_length).try_for_each(|number| self.claim(number))
    }

    /// A value of the free list is a count, and then that many page numbers in falling order.
    fn free_pages(&mut self, value: &[u8]) -> Result<()> {
        let (words, _) = value.as_chunks();
        let (&count, rest) = words.split_first().context(DAMAGED)?;
        let listed = rest.get(..usize::from_le_bytes(count)).context(DAMAGED)?;
        let mut numbers = listed.iter().copied().map(u64::from_le_bytes);
        ensure!(numbers.clone().is_sorted_by(|a, b| a > b), DAMAGED);
        numbers.try_for_each(|number| self.claim(number))
    }

    fn claim(&mut self, number: u64) -> Result<()> {
        ensure!((META_PAGES..=self.meta.last_page).contains(&number), DAMAGED);
        let word = &mut self.claimed[(number / 64) as usize];
        let bit = 1 << (number % 64);
        ensure!(*word & bit == 0, DAMAGED);
        *word |= bit;
        Ok(())
    }
}

/// Bytes that sort as the library sorts `key`. The free list's keys are little-endian numbers.
fn sort_key(kind: TreeKind, key: &[u8]) -> Result<Vec<u8>> {
    match kind {
        TreeKind::Records => Ok(key.to_vec()),
        TreeKind::FreeList => {
            let transaction = u64::from_le_bytes(key.try_into().context(DAMAGED)?);
            ensure!(transaction > 0, DAMAGED);
            Ok(transaction.to_be_bytes().to_vec())
        }
    }
}
