// What all kernels share. Their parameter types mirror those in ../src/parameters.rs.
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

using Index = long long;

// A kernel has a thread for each of `count` items, or a whole warp for each of `count` rows.
// The emulator brings its own definitions.
#ifdef __CUDACC__
#define KERNEL(name, ...) extern "C" __global__ void name(Index count, __VA_ARGS__)
#define WARP_KERNEL KERNEL
#define INLINE __device__ __forceinline__
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

INLINE Index thread_number() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE Index thread_count() { return Index(gridDim.x) * blockDim.x; }
INLINE int lane() { return threadIdx.x % WARP; }

// Unrolling would multiply the size of the committed PTX.
#define LOOP _Pragma("unroll 1") for
#define FOR_ITEMS(i) LOOP(Index i = thread_number(); i < count; i += thread_count())
#define FOR_ROWS(i) LOOP(Index i = thread_number() / WARP; i < count; i += thread_count() / WARP)
#define FOR_LANES(i, end) LOOP(Index i = lane(); i < (end); i += WARP)
#define FOR_RANGE(i, start, end) LOOP(Index i = (start); i < (end); i++)

// An array that stops the kernel rather than be indexed out of bounds.
template <class T> struct Array {
    T* data;
    unsigned long long bytes;

    INLINE bool present() const { return bytes != 0; }

    INLINE T& operator[](Index i) const {
        if ((unsigned long long)i >= bytes / sizeof(T)) __trap();
        return data[i];
    }

    template <class U> INLINE Array<U> as() const { return {(U*)data, bytes}; }
};

using Floats = Array<float>;
using Bytes = Array<unsigned char>;

// Integers of 4 or 8 bytes.
struct Indices {
    Bytes array;
    Index size;

    INLINE bool present() const { return array.present(); }
    INLINE Index operator[](Index i) const {
        return size == 8 ? array.as<Index>()[i] : array.as<int>()[i];
    }
};

// Nested loops over an array, innermost first.
struct Walk {
    static constexpr int MAX_RANK = 6;
    Index start, rank, len[MAX_RANK], stride[MAX_RANK];

    INLINE Index operator()(Index i) const {
        Index position = start;
#pragma unroll
        for (int axis = 0; axis < MAX_RANK; axis++) {
            if (axis + 1 == rank) return position + i * stride[axis];
            Index outer = i / len[axis];
            position += (i - outer * len[axis]) * stride[axis];
            i = outer;
        }
        return position;
    }
};

// Groups of `size` elements. `kept` finds the first of each, and `members` the rest. So that few
// large groups still fill the device, each is shared out in `parts`, which take members in turn.
struct Groups {
    Walk kept, members;
    Index size, parts;
};

enum class Number : Index { F32, F64, I32, I64 };

// Calls `body` with a zero of the type.
template <class Body> INLINE void with_type(Number type, Body body) {
    switch (type) {
    case Number::F32: return body(0.0f);
    case Number::F64: return body(0.0);
    case Number::I32: return body(0);
    case Number::I64: return body(Index(0));
    }
}

template <class T> constexpr bool IS_INTEGER = T(1) / T(2) == T(0);

// Every lane gets the result.
template <class T, class Combine> INLINE T warp_fold(T value, Combine combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <class T> INLINE T warp_sum(T value) {
    return warp_fold(value, [](T a, T b) { return a + b; });
}

INLINE float warp_max(float value) {
    return warp_fold(value, [](float a, float b) { return fmaxf(a, b); });
}

// Unlike fmaxf and fminf, these let NaN through.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T sign_of(T x) { return T((x > 0) - (x < 0)); }
INLINE float clip(float x, float low, float high) { return smaller(larger(x, low), high); }
INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
INLINE float softplus(float x) { return larger(x, 0.0f) + log1pf(expf(-fabsf(x))); }
