// What CUDA C gives a kernel, in terms of machine.cpp. It includes nothing, so that it compiles fast.
#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 9
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)

typedef unsigned long long Word;
struct Index { unsigned x; };

extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
// Waits for the lanes of the mask to make the same kind of call. Returns the words that they gave.
const Word* meet(const char* kind, unsigned mask, Word given);
Word shuffle(const char* kind, unsigned mask, Word given, unsigned lane);
void* shared_memory(const void* declaration, Word bytes);
void check_access(const void* address, Word bytes);
void note_atomic(const void* address, Word bytes);

#define UNARY(name) double name(double); float name##f(float);
UNARY(fabs) UNARY(floor) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(tanh) UNARY(sinh) UNARY(cosh)
UNARY(asinh) UNARY(atanh) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
#undef UNARY
double pow(double, double);
float powf(float, float);
}

template <typename To, typename From> To same_bits(From from) {
    To to = 0;
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline int __popc(unsigned bits) { return bits ? 1 + __popc(bits & (bits - 1)) : 0; }

inline void __syncwarp(unsigned mask = ~0u) { meet("__syncwarp", mask, 0); }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const Word* votes = meet("__ballot_sync", mask, vote);
    unsigned result = 0;
    for (int lane = 0; lane < 32; ++lane) result |= (mask >> lane & votes[lane] & 1) << lane;
    return result;
}

template <typename T> T __shfl_sync(unsigned mask, T value, int lane) {
    return same_bits<T>(shuffle("__shfl_sync", mask, same_bits<Word>(value), lane));
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return same_bits<T>(shuffle("__shfl_xor_sync", mask, same_bits<Word>(value), threadIdx.x ^ distance));
}

// Threads take turns and are never interrupted, so plain arithmetic is atomic.
#define ATOMIC(name, T, op) \
    __attribute__((no_sanitize("thread"))) inline T name(T* at, T value) { \
        note_atomic(at, sizeof(T)); T old = *at; *at = old op value; return old; }
ATOMIC(atomicAdd, float, +) ATOMIC(atomicAdd, double, +) ATOMIC(atomicAdd, int, +) ATOMIC(atomicOr, unsigned, |)
#undef ATOMIC

struct alignas(16) float4 { float x, y, z, w; };
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline void __stwb(float4* at, float4 value) {
    check_access(at, sizeof(float4));
    *at = value;
}
