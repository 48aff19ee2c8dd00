// Checks of values. Each writes to `report`, which starts as zero and which the host then reads.

// Reports one more than the position of some value outside [start, end).
KERNEL(find_outside, Indices values, Index start, Index end, Array<Index> report) {
    FOR_ITEMS(i)
        if (values[i] < start || values[i] >= end) report[0] = i + 1;
}

// Reports one more than the position of some zero.
KERNEL(find_zero, Indices values, Array<Index> report) {
    FOR_ITEMS(i)
        if (values[i] == 0) report[0] = i + 1;
}

// Reports one more than the number of some row that is not a distribution.
WARP_KERNEL(find_improper_row, Floats p, Index columns, Array<Index> report) {
    FOR_ROWS(row) {
        double sum = 0;
        FOR_LANES(j, columns) sum += p[row * columns + j] < 0 ? NAN : p[row * columns + j];
        if (!(fabs(warp_sum(sum) - 1) <= 1e-5)) report[0] = row + 1;
    }
}

// With one warp, writes where each segment starts, and then their end. Any report is that end, or
// -1 if a length is negative.
WARP_KERNEL(segment_starts, Array<int> lengths, Index segments, Array<Index> starts,
            Array<Index> report) {
    FOR_ROWS(only) {
        Index share = (segments + WARP - 1) / WARP, first = lane() * share;
        Index end = smaller(first + share, segments), own = 0, start = 0;
        int negatives = 0;
        FOR_RANGE(i, first, end) own += lengths[i], negatives |= lengths[i] < 0;
        LOOP(int other = 0; other < WARP; other++) {
            Index theirs = __shfl_sync(ALL_LANES, own, other);
            if (other < lane()) start += theirs;
        }
        FOR_RANGE(i, first, end) starts[i] = start, start += lengths[i];
        negatives = warp_sum(negatives);
        if (lane() != WARP - 1) continue;
        starts[segments] = start;
        if (report.present()) report[0] = negatives ? -1 : start;
    }
}
