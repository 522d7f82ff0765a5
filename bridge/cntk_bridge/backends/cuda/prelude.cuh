// Helpers for the generated kernels.
typedef long long i64;

template <typename T> struct alignas(16) Four { T at[4]; };

struct Sum { template <typename T> __device__ T operator()(T a, T b) const { return a + b; } };
struct Prod { template <typename T> __device__ T operator()(T a, T b) const { return a * b; } };
struct Max { template <typename T> __device__ T operator()(T a, T b) const { return a < b ? b : a; } };
struct Min { template <typename T> __device__ T operator()(T a, T b) const { return a > b ? b : a; } };

// A row is worked on by LANES threads: part of a warp, a warp, or the whole block.
template <int LANES> __device__ __forceinline__ unsigned row_mask() {
    if constexpr (LANES >= 32) return 0xffffffffu;
    else return ((1u << LANES) - 1) << (threadIdx.x % 32 / LANES * LANES);
}

template <int LANES> __device__ __forceinline__ void sync_row() {
    if constexpr (LANES > 32) __syncthreads();
    else if constexpr (LANES > 1) __syncwarp(row_mask<LANES>());
}

// Combines COUNT lanes that lie STEP apart; each gets the result. All lanes of the row must call it.
// Lanes that reach beyond one warp must be the whole block.
template <int LANES, int STEP, int COUNT, typename T, typename Op>
__device__ __forceinline__ T combine(T value, Op op) {
    #pragma unroll
    for (int distance = STEP; distance < STEP * COUNT && distance < 32; distance *= 2)
        value = op(value, __shfl_xor_sync(row_mask<LANES>(), value, distance));
    if constexpr (STEP * COUNT > 32) {
        __shared__ T partial[LANES / 32][STEP];
        if (threadIdx.x % 32 < STEP) partial[threadIdx.x / 32][threadIdx.x % 32] = value;
        __syncthreads();
        value = partial[0][threadIdx.x % STEP];
        for (int warp = 1; warp < LANES / 32; ++warp) value = op(value, partial[warp][threadIdx.x % STEP]);
        __syncthreads();
    }
    return value;
}

template <typename T> __device__ __forceinline__ void add_four(T* target, const Four<T>& values) {
    #pragma unroll
    for (int i = 0; i < 4; ++i) atomicAdd(target + i, values.at[i]);
}

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
__device__ __forceinline__ void add_four(float* target, const Four<float>& values) {
    atomicAdd((float4*)target, make_float4(values.at[0], values.at[1], values.at[2], values.at[3]));
}
#endif
