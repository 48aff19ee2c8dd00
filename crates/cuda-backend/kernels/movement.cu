// Moving elements of any type.

INLINE void move_element(Index size, Bytes x, Index from, Bytes y, Index to) {
    switch (size) {
    case 1: y[to] = x[from]; break;
    case 2: y.as<short>()[to] = x.as<short>()[from]; break;
    case 4: y.as<int>()[to] = x.as<int>()[from]; break;
    default: y.as<Index>()[to] = x.as<Index>()[from];
    }
}

KERNEL(copy_strided, Index size, Bytes x, Walk in_x, Bytes y, Walk in_y) {
    FOR_ITEMS(i) move_element(size, x, in_x(i), y, in_y(i));
}

KERNEL(choose, Index size, Bytes flags, Walk in_flags, Bytes a, Walk in_a, Bytes b, Walk in_b,
       Bytes y) {
    FOR_ITEMS(i) {
        bool is_set = flags[in_flags(i)];
        move_element(size, is_set ? a : b, is_set ? in_a(i) : in_b(i), y, i);
    }
}

// From `[outer, len, inner]` to `[outer, picked, inner]`.
KERNEL(gather, Index size, Bytes x, Index len, Index inner, Indices indices, Index picked,
       Index list_stride, Bytes y) {
    FOR_ITEMS(i) {
        Index outer = i / inner / picked, row = indices[outer * list_stride + i / inner % picked];
        move_element(size, x, (outer * len + (row < 0 ? row + len : row)) * inner + i % inner, y,
                     i);
    }
}

// Adds integers of the sizes that `Add` lacks.
KERNEL(add_small_integers, Index size, Bytes x, Bytes y) {
    FOR_ITEMS(i) {
        if (size == 1) y[i] += x[i];
        else y.as<unsigned short>()[i] += x.as<unsigned short>()[i];
    }
}
