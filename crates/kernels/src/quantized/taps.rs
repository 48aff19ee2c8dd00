//! The taps of a window that fall inside a batch of images.

use std::ops::Range;

use crate::conv::Window;

/// A window, placed over the input of one output pixel.
pub(super) struct Taps<'a> {
    window: &'a Window,
    input: [usize; 2],
    /// The image, row and column of the output pixel.
    place: [usize; 3],
    rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl<'a> Taps<'a> {
    /// `pixel` counts through the whole batch.
    #[inline(always)]
    pub(super) fn of(window: &'a Window, [input, output]: [[usize; 2]; 2], pixel: usize) -> Self {
        let line = pixel / output[1];
        let row = line % output[0];
        let column = pixel % output[1];
        Self {
            window,
            input,
            place: [line / output[0], row, column],
            rows: window.taps_inside(0, row, input[0]),
            columns: window.taps_inside(1, column, input[1]),
        }
    }

    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// Calls `visit` with the input pixel and the index of each tap.
    #[inline(always)]
    pub(super) fn for_each(&self, visit: impl FnMut(usize, usize)) {
        self.for_each_run(1, visit);
    }

    /// The same for the first of each `run` neighbouring taps.
    #[inline(always)]
    pub(super) fn for_each_run(&self, run: usize, mut visit: impl FnMut(usize, usize)) {
        let Self { window, input: [height, width], place: [image, row, column], .. } = *self;
        for down in self.rows.clone() {
            let line = (image * height + window.pixel(0, row, down)) * width;
            let mut across = self.columns.start;
            while across < self.columns.end {
                visit(line + window.pixel(1, column, across), down * window.kernel[1] + across);
                across += run;
            }
        }
    }
}
