// Reducing groups of elements. The enum mirrors ../src/functions/reduction.rs.

enum class Reducer : Index { Sum, Magnitudes, Squares, Euclidean, Max, Min };

template <class T> INLINE T highest() {
    if constexpr (IS_INTEGER<T>) return T(~0ull >> (65 - 8 * sizeof(T)));
    else return sizeof(T) == 4 ? FLT_MAX : DBL_MAX;
}

template <class T> INLINE T lowest() { return -highest<T>() - T(IS_INTEGER<T>); }

// Sums are kept in 64 bits.
template <class T> struct Wide {
    using Type = double;
};
template <> struct Wide<int> {
    using Type = Index;
};
template <> struct Wide<Index> {
    using Type = Index;
};

// A result takes its whole group, or as many members as `lengths` says.
struct Reduction {
    Groups groups;
    Array<int> lengths;
    Number type;
    Reducer reducer;
    // `ragged` makes a maximum of no elements 0.
    Index mean, ragged;

    INLINE Index len(Index result) const {
        return lengths.present() ? lengths[result] : groups.size;
    }

    template <class Total> INLINE Total fold(Total a, Total b) const {
        return reducer == Reducer::Max   ? larger(a, b)
               : reducer == Reducer::Min ? smaller(a, b)
                                         : a + b;
    }

    template <class Total> INLINE Total fold_lanes(Total total) const {
        return warp_fold(total, [&](Total a, Total b) { return fold(a, b); });
    }

    // Folds every `step`-th member of a group, from `start` on.
    template <class T>
    INLINE auto fold_members(Array<T> x, Index result, Index start, Index step) const {
        using Total = typename Wide<T>::Type;
        Index first = groups.kept(result), end = len(result);
        Total total = 0;
        if (reducer >= Reducer::Max && end > 0) total = x[first];
        else if (reducer == Reducer::Max && !ragged) total = lowest<T>();
        else if (reducer == Reducer::Min) total = highest<T>();
        LOOP(Index j = start; j < end; j += step) {
            Total value = x[first + groups.members(j)];
            if (reducer == Reducer::Magnitudes && value < 0) value = -value;
            if (reducer == Reducer::Squares || reducer == Reducer::Euclidean) value *= value;
            total = fold(total, value);
        }
        return total;
    }

    template <class T, class Total>
    INLINE void finish(Total total, Index result, Array<T> y) const {
        if (mean && len(result) > 0) total /= Total(len(result));
        if (reducer == Reducer::Euclidean) total = Total(sqrt(double(total)));
        y[result] = T(total);
    }

    // The only part of a group is its result.
    template <class T, class Total>
    INLINE void store(Total total, Index result, Index part, Bytes partials, Array<T> y) const {
        if (groups.parts == 1) finish(total, result, y);
        else partials.as<Total>()[result * groups.parts + part] = total;
    }
};

// An item is one part of a group. Neighbouring threads read neighbouring groups.
KERNEL(reduce_by_threads, Reduction how, Bytes x, Bytes partials, Bytes y) {
    FOR_ITEMS(i) {
        Index results = count / how.groups.parts, result = i % results, part = i / results;
        with_type(how.type, [&](auto zero) {
            using T = decltype(zero);
            auto total = how.fold_members(x.as<T>(), result, part, how.groups.parts);
            how.store(total, result, part, partials, y.as<T>());
        });
    }
}

// A row is one part of a group. Neighbouring threads read neighbouring members.
WARP_KERNEL(reduce_by_warps, Reduction how, Bytes x, Bytes partials, Bytes y) {
    FOR_ROWS(i) {
        Index parts = how.groups.parts, result = i / parts, part = i % parts;
        with_type(how.type, [&](auto zero) {
            using T = decltype(zero);
            auto total = how.fold_members(x.as<T>(), result, part * WARP + lane(), parts * WARP);
            total = how.fold_lanes(total);
            if (lane() == 0) how.store(total, result, part, partials, y.as<T>());
        });
    }
}

WARP_KERNEL(reduce_partials, Reduction how, Bytes partials, Bytes y) {
    FOR_ROWS(result) {
        Index parts = how.groups.parts, first = result * parts;
        with_type(how.type, [&](auto zero) {
            using T = decltype(zero);
            using Total = typename Wide<T>::Type;
            Total total = how.reducer >= Reducer::Max ? partials.as<Total>()[first] : 0;
            FOR_LANES(part, parts) total = how.fold(total, partials.as<Total>()[first + part]);
            total = how.fold_lanes(total);
            if (lane() == 0) how.finish(total, result, y.as<T>());
        });
    }
}

// An item is one member of one group.
KERNEL(reduce_gradient, Reduction how, Bytes dy, Bytes x, Bytes y, Bytes dx) {
    Reducer reducer = how.reducer;
    FOR_ITEMS(i) {
        Index result = i / how.groups.size, member = i % how.groups.size, len = how.len(result);
        Index at = how.groups.kept(result) + how.groups.members(member);
        with_type(how.type, [&](auto zero) {
            using T = decltype(zero);
            T share = member >= len ? zero
                      : how.mean    ? dy.as<T>()[result] / T(len)
                                    : dy.as<T>()[result];
            if (reducer != Reducer::Sum && member < len) {
                T value = x.as<T>()[at], total = y.present() ? y.as<T>()[result] : zero;
                if (reducer == Reducer::Magnitudes) share *= sign_of(value);
                if (reducer == Reducer::Squares) share *= 2 * value;
                if (reducer == Reducer::Euclidean && total >= 1e-12) share *= value / total;
                if (reducer >= Reducer::Max && value != total) share = 0;
            }
            dx.as<T>()[at] = share;
        });
    }
}
