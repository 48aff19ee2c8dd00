// What the stand-ins for the driver, cuBLAS and cuDNN share. They are one library of three names.
#pragma once

#include <cuda.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

struct CUctx_st {};

struct CUgraph_st {
    std::vector<std::function<void()>> steps;
};

struct CUstream_st {
    CUcontext context;
    std::deque<std::function<void()>> waiting;
    size_t finished = 0;
    // Takes the stream's work while it is capturing.
    CUgraph capture = nullptr;

    size_t queued() const { return finished + waiting.size(); }

    void run_until(size_t position) {
        while (finished < position) {
            waiting.front()();
            waiting.pop_front(), finished++;
        }
    }
};

struct Allocation {
    size_t bytes;
    bool on_device;
};

// It guards all that is not a thread's own.
inline std::mutex lock;
inline std::map<CUdeviceptr, Allocation> allocations;
inline bool trapped;

inline thread_local CUcontext context_stack[16];
inline thread_local size_t context_depth;

inline CUcontext current() { return context_depth ? context_stack[context_depth - 1] : nullptr; }

// The device or pinned memory that holds the whole range, if any does.
inline const Allocation* allocation_of(CUdeviceptr address, size_t bytes) {
    auto found = allocations.upper_bound(address);
    if (found-- == allocations.begin()) return nullptr;
    return address + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

inline CUresult enqueue(CUstream stream, std::function<void()> work) {
    if (!stream || stream->context != current()) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture) stream->capture->steps.push_back(std::move(work));
    else stream->waiting.push_back(std::move(work));
    return CUDA_SUCCESS;
}

// An operand of a product. TF32 keeps 10 bits of its fraction.
inline float operand(float value, bool is_tf32) {
    unsigned bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= is_tf32 ? ~0u << 13 : ~0u;
    memcpy(&value, &bits, sizeof bits);
    return value;
}
