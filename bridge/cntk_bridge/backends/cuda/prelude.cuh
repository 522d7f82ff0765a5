// Helpers for the generated kernels.
typedef long long i64;

template <typename T> struct alignas(16) Four { T at[4]; };

struct Sum { template <typename T> __device__ T operator()(T a, T b) const { return a + b; } };
struct Prod { template <typename T> __device__ T operator()(T a, T b) const { return a * b; } };
struct Max { template <typename T> __device__ T operator()(T a, T b) const { return a < b ? b : a; } };
struct Min { template <typename T> __device__ T operator()(T a, T b) const { return a > b ? b : a; } };

// The earlier runs of a long sum in float, with what their additions lost to rounding (Neumaier's summation).
// Double would do as well, but many GPUs are 64 times slower at it.
struct LongSum {
    float sum = 0, lost = 0;
    int turns = 0;
    __device__ void add(float run) {
        const float next = sum + run;
        lost += fabsf(sum) >= fabsf(run) ? (sum - next) + run : (run - next) + sum;
        sum = next;
    }
    template <int TURNS> __device__ void count(float& run) {
        if (++turns == TURNS) {
            add(run);
            run = 0;
            turns = 0;
        }
    }
    __device__ float plus(float run) {
        add(run);
        return lost - lost == 0 ? sum + lost : sum;  // an infinite term makes `lost` NaN
    }
};

// A row is worked on by LANES threads: part of a warp, a warp, or the whole block.
template <int LANES> __device__ __forceinline__ unsigned row_mask() {
    if constexpr (LANES >= 32) return 0xffffffffu;
    else return ((1u << LANES) - 1) << (threadIdx.x % 32 / LANES * LANES);
}

template <int LANES> __device__ __forceinline__ void sync_row() {
    if constexpr (LANES > 32) __syncthreads();
    else if constexpr (LANES > 1) __syncwarp(row_mask<LANES>());
}

// One piece for all of a kernel's reductions, so that their number cannot exhaust shared memory.
template <int LANES> __device__ __forceinline__ void* block_scratch() {
    __shared__ double scratch[LANES];
    return scratch;
}

// Combines COUNT lanes that lie STEP apart; each gets the result. All lanes of the row must call it.
// Lanes that reach beyond one warp must be the whole block.
template <int LANES, int STEP, int COUNT, typename T, typename Op>
__device__ __forceinline__ T combine(T value, Op op) {
    #pragma unroll
    for (int distance = STEP; distance < STEP * COUNT && distance < 32; distance *= 2)
        value = op(value, __shfl_xor_sync(row_mask<LANES>(), value, distance));
    if constexpr (STEP * COUNT > 32) {
        // Each warp leaves STEP partial results, and then combines those of all warps.
        constexpr int PARTIALS = LANES / 32 * STEP, AT_ONCE = PARTIALS < 32 ? PARTIALS : 32;
        T* const partial = (T*)block_scratch<LANES>();
        if (threadIdx.x % 32 < STEP) partial[threadIdx.x / 32 * STEP + threadIdx.x % 32] = value;
        __syncthreads();
        value = partial[threadIdx.x % AT_ONCE];
        for (int first = 32; first < PARTIALS; first += 32) value = op(value, partial[first + threadIdx.x % 32]);
        __syncthreads();
        value = combine<32, STEP, AT_ONCE / STEP>(value, op);
    }
    return value;
}

template <typename T> __device__ __forceinline__ void store_four(T* target, const Four<T>& values) {
    *(Four<T>*)target = values;
}

// For global memory only. NVRTC splits a plain assignment, even of a float4, into four stores.
__device__ __forceinline__ void store_four(float* target, const Four<float>& values) {
    __stwb((float4*)target, make_float4(values.at[0], values.at[1], values.at[2], values.at[3]));
}

#if __CUDA_ARCH__ < 600
__device__ __forceinline__ void atomicAdd(double* target, double value) {
    unsigned long long* const bits = (unsigned long long*)target;
    for (unsigned long long seen = *bits, expected = ~seen; seen != expected;) {
        expected = seen;
        seen = atomicCAS(bits, expected, __double_as_longlong(__longlong_as_double(expected) + value));
    }
}
#endif

template <typename T> __device__ __forceinline__ void add_four(T* target, const Four<T>& values) {
    #pragma unroll
    for (int i = 0; i < 4; ++i) atomicAdd(target + i, values.at[i]);
}

__device__ __forceinline__ int lowest_bit(unsigned bits) { return __popc((bits & (0u - bits)) - 1); }

// The sum of the values of the block's earlier threads, and in `total` that of all. All of them must call it.
template <int THREADS> __device__ __forceinline__ int sum_before(int value, int& total) {
    __shared__ int warps[THREADS / 32];
    const int lane = threadIdx.x % 32;
    int sum = value;
    for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_sync(0xffffffffu, sum, lane >= distance ? lane - distance : lane);
        if (lane >= distance) sum += earlier;
    }
    if (lane == 31) warps[threadIdx.x / 32] = sum;
    __syncthreads();
    total = 0;
    for (unsigned warp = 0; warp < THREADS / 32; ++warp) {
        if (warp == threadIdx.x / 32) sum += total;
        total += warps[warp];
    }
    __syncthreads();
    return sum - value;
}
