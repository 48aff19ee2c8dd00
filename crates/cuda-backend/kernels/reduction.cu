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

// A result takes `size` elements, or as many as `lengths` says. `ragged` makes a maximum of none 0.
WARP_KERNEL(reduce, Number type, Reducer reducer, Index mean, Index ragged, Bytes x, Walk kept,
            Walk group, Index size, Array<int> lengths, Bytes y) {
    FOR_ROWS(result) {
        Index first = kept(result), len = lengths.present() ? lengths[result] : size;
        with_type(type, [&](auto zero) {
            using T = decltype(zero);
            using Total = typename Wide<T>::Type;
            auto fold = [&](Total a, Total b) {
                return reducer == Reducer::Max   ? larger(a, b)
                       : reducer == Reducer::Min ? smaller(a, b)
                                                 : a + b;
            };
            Total total = 0;
            if (reducer >= Reducer::Max && len > 0) total = x.as<T>()[first];
            else if (reducer == Reducer::Max && !ragged) total = lowest<T>();
            else if (reducer == Reducer::Min) total = highest<T>();
            FOR_LANES(j, len) {
                Total value = x.as<T>()[first + group(j)];
                if (reducer == Reducer::Magnitudes && value < 0) value = -value;
                if (reducer == Reducer::Squares || reducer == Reducer::Euclidean) value *= value;
                total = fold(total, value);
            }
            total = warp_fold(total, fold);
            if (mean && len > 0) total /= Total(len);
            if (reducer == Reducer::Euclidean) total = Total(sqrt(double(total)));
            if (lane() == 0) y.as<T>()[result] = T(total);
        });
    }
}

// An item is one member of one group.
KERNEL(reduce_gradient, Number type, Reducer reducer, Index mean, Bytes dy, Bytes x, Bytes y,
       Walk kept, Walk group, Index size, Array<int> lengths, Bytes dx) {
    FOR_ITEMS(i) {
        Index result = i / size, member = i % size, at = kept(result) + group(member);
        Index len = lengths.present() ? lengths[result] : size;
        with_type(type, [&](auto zero) {
            using T = decltype(zero);
            T share = member >= len ? zero
                      : mean        ? dy.as<T>()[result] / T(len)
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
