// Lets the kernels compile for the host, and runs one launch of them.
#pragma once

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "state.h"

struct Coordinate {
    unsigned x;
};

// The driver's lock guards these.
inline Coordinate threadIdx, blockIdx, blockDim, gridDim;

struct Trap {};
[[noreturn]] inline void __trap() { throw Trap{}; }

inline void atomicAdd(float* sum, float term) { *sum += term; }
inline int atomicExch(int* place, int value) { return std::exchange(*place, value); }

inline void run_thread(const std::function<void()>& body) {
    try {
        body();
    } catch (Trap) {
        trapped = true;
    }
}

// The 32 lanes of a warp, as coroutines that meet at each shuffle.
class Warp {
public:
    static constexpr unsigned LANES = 32;

    void run(unsigned first_thread, const std::function<void()>& body) {
        this->body = &body;
        for (Lane& lane : lanes) {
            getcontext(&lane.context);
            lane.context.uc_stack = {lane.stack, 0, sizeof lane.stack};
            lane.context.uc_link = &scheduler;
            lane.finished = false, lane.shuffles = 0;
            makecontext(&lane.context, start, 0);
        }
        for (unsigned finished = 0; finished == 0;) {
            for (unsigned number = 0; number < LANES; number++) {
                threadIdx.x = first_thread + number;
                swapcontext(&scheduler, &lanes[number].context);
                finished += lanes[number].finished;
            }
            // On a GPU, a shuffle that some lanes skip is undefined.
            if (finished % LANES != 0) trapped = true;
        }
        this->body = nullptr;
    }

    template <class T> T shuffle(T value, unsigned source) {
        if (!body) __trap();
        Lane& own = lanes[threadIdx.x % LANES];
        // Two slots, as an earlier lane posts its next value before a later one reads this.
        unsigned slot = own.shuffles++ % 2;
        memcpy(&own.posted[slot], &value, sizeof value);
        swapcontext(&own.context, &scheduler);
        memcpy(&value, &lanes[source].posted[slot], sizeof value);
        return value;
    }

private:
    struct Lane {
        ucontext_t context;
        bool finished;
        unsigned shuffles;
        long long posted[2];
        alignas(16) char stack[1 << 16];
    } lanes[LANES];
    ucontext_t scheduler;
    const std::function<void()>* body;

    static void start();
};

inline Warp warp;

inline void Warp::start() {
    run_thread(*warp.body);
    warp.lanes[threadIdx.x % LANES].finished = true;
}

template <class T> T __shfl_sync(unsigned, T value, int lane) { return warp.shuffle(value, lane); }

template <class T> T __shfl_xor_sync(unsigned, T value, int mask) {
    return warp.shuffle(value, threadIdx.x % Warp::LANES ^ mask);
}

struct Kernel {
    // Unpacks parameters into a call, which is empty if they do not take exactly that many bytes.
    std::function<std::function<void()>(const char*, size_t)> bind;
    bool shuffles;

    void run(const std::function<void()>& body, unsigned blocks, unsigned threads) const {
        gridDim.x = blocks, blockDim.x = threads;
        // Backwards, so that a kernel that counts on the order of its blocks fails.
        for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
            for (unsigned thread = 0; thread < threads; thread += shuffles ? Warp::LANES : 1) {
                threadIdx.x = thread;
                shuffles ? warp.run(thread, body) : run_thread(body);
            }
        }
    }
};

inline std::map<std::string, Kernel> kernels;

template <class T> T next_parameter(const char* bytes, size_t size, size_t& offset) {
    T value{};
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
    if (offset <= size) memcpy(&value, bytes + offset - sizeof(T), sizeof(T));
    return value;
}

template <class... T> bool register_kernel(const char* name, void (*kernel)(T...), bool shuffles) {
    auto bind = [kernel](const char* bytes, size_t size) -> std::function<void()> {
        size_t offset = 0;
        std::tuple<T...> parameters{next_parameter<T>(bytes, size, offset)...};
        if (offset != size) return nullptr;
        return [kernel, parameters] { std::apply(kernel, parameters); };
    };
    return kernels.emplace(name, Kernel{bind, shuffles}).second;
}

#define REGISTERED(name, shuffles, ...)                                                            \
    static void kernel_##name(Index count, __VA_ARGS__);                                           \
    static bool has_##name = register_kernel(#name, kernel_##name, shuffles);                      \
    static void kernel_##name(Index count, __VA_ARGS__)
#define KERNEL(name, ...) REGISTERED(name, false, __VA_ARGS__)
#define WARP_KERNEL(name, ...) REGISTERED(name, true, __VA_ARGS__)
#define INLINE inline
