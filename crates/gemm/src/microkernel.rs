//! The two traits that the driver is generic over: the arithmetic of a product, and its destination.
//!
//! A tile of `C` is a sum of K outer products, each of one column of a strip of `A` and one row of a
//! panel of `B`. A [`Microkernel`] supplies the types and the multiply-add that those are made of, and
//! says how large a tile its registers hold. The loops around it are written once, in `block`.

/// The most rows in a tile. A loop is compiled for each height up to a microkernel's own.
pub(crate) const MAX_MR: usize = 8;

/// The most vectors across a tile.
pub(crate) const MAX_VECTORS: usize = 4;

/// The part of `C` that a microkernel keeps in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    /// The rows of a whole tile.
    pub mr: usize,
    /// The columns of a whole tile, and so of a whole panel.
    pub nr: usize,
    /// The columns in one vector. The last panel of a matrix is as many vectors wide as it needs.
    pub lanes: usize,
}

impl TileShape {
    #[inline]
    pub(crate) const fn new(mr: usize, nr: usize, lanes: usize) -> Self {
        assert!(mr <= MAX_MR && nr.is_multiple_of(lanes) && nr <= MAX_VECTORS * lanes);
        Self { mr, nr, lanes }
    }

    /// The vectors across a whole tile.
    pub(crate) const fn vectors(self) -> usize {
        self.nr / self.lanes
    }
}

/// The arithmetic of a product, on one instruction set.
pub(crate) trait Microkernel: Copy {
    /// What a row of `A` holds for one step along K.
    type Lhs;
    /// What a column of `B` holds for one step along K.
    type Rhs;
    /// A vector of accumulators, for neighbouring columns of one row of `C`.
    type Sums: Copy;

    const TILE: TileShape;

    /// Calls `work` in a function of its own that may use the instructions of this microkernel.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    fn zero(self) -> Self::Sums;

    /// Adds one element of `A` times a vector of a row of `B`.
    ///
    /// # Safety
    /// One element at `a` and `TILE.lanes` elements at `b` are readable.
    unsafe fn multiply_add(
        self,
        a: *const Self::Lhs,
        b: *const Self::Rhs,
        sums: Self::Sums,
    ) -> Self::Sums;
}

/// `R` rows of `V` vectors of accumulators.
pub(crate) type Tile<K, const R: usize, const V: usize> = [[<K as Microkernel>::Sums; V]; R];

/// Where the tiles of a microkernel go. Like a pointer it is cheap to copy, and checks nothing.
///
/// Each unsafe method requires that the elements lie in the output, and that no other thread touches
/// them. Those that take only a column work on the first rows.
pub(crate) trait Output<K: Microkernel>: Copy {
    /// Whether sums can be stored and then added to. Otherwise the driver does not cut K.
    const ACCUMULATES: bool = false;
    /// Whether [`Self::is_simple`] can hold. Otherwise the loops for it are not compiled.
    const MAY_BE_SIMPLE: bool = false;

    /// The part that starts at an element.
    fn at(&self, row: usize, column: usize) -> Self;

    /// The output for one of several blocks along K.
    #[inline(always)]
    fn for_k_block(self, _is_first: bool, _is_last: bool) -> Self {
        self
    }

    /// Asks for the memory that storing a tile will touch.
    #[inline(always)]
    fn prefetch_tile(&self, _column: usize, _shape: [usize; 2]) {}

    /// Whether the methods below may be called with `SIMPLE`, which lets them leave out rare cases.
    #[inline(always)]
    fn is_simple(&self) -> bool {
        false
    }

    /// What the sums of a tile start from.
    #[inline(always)]
    unsafe fn initial_tile<const R: usize, const V: usize, const SIMPLE: bool>(
        &self,
        kernel: K,
        _column: usize,
    ) -> Tile<K, R, V> {
        [[kernel.zero(); V]; R]
    }

    /// Stores a tile of whole vectors.
    #[inline(always)]
    unsafe fn finish_tile<const R: usize, const V: usize, const SIMPLE: bool>(
        &self,
        kernel: K,
        column: usize,
        tile: Tile<K, R, V>,
    ) {
        let lanes = K::TILE.lanes;
        for (row, vectors) in tile.iter().enumerate() {
            for (index, &sums) in vectors.iter().enumerate() {
                // SAFETY: the vector is a part of the tile.
                unsafe { self.finish_vector(kernel, row, column + index * lanes, sums, lanes) };
            }
        }
    }

    /// Stores the first `count` lanes of a vector, whose sums started from zero.
    unsafe fn finish_vector(
        &self,
        kernel: K,
        row: usize,
        column: usize,
        sums: K::Sums,
        count: usize,
    );
}
