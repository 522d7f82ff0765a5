// Runs a grid one block at a time. Each thread is a fibre that runs until it has to wait for others.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 256 << 10, SHARED_BYTES = 48 << 10;

struct Thread {
    jmp_buf place;
    bool finished;
    const char* awaited;  // the call that it is waiting in
    unsigned mask;
    Word given, received[32];
    // For each lane of its warp, how many of that lane's __syncwarp calls it is known to follow.
    unsigned clock[32];
} threads[MAX_THREADS];

void (*kernel)(const Word*);
const Word* arguments;
jmp_buf scheduler;
sigjmp_buf escape;
char problem[300];
unsigned fibres, at_barrier, barriers;
char* const stacks = (char*)mmap(nullptr, (Word)MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

alignas(16) char shared[SHARED_BYTES];
struct { const void* declaration; char* memory; } declared[SHARED_BYTES / 16];
unsigned declarations;
Word shared_used;

[[noreturn]] void fail(const char* what, const char* more = "") {
    snprintf(problem, sizeof problem, "block %u, thread %u: %s%s", blockIdx.x, threadIdx.x, what, more);
    fibres = 0;  // they stopped halfway, so the next launch makes new ones
    siglongjmp(escape, 1);
}

// The compiler's alignment check traps, and memory is fenced by pages that cannot be touched.
void on_signal(int number) {
    fail(number == SIGILL || number == SIGTRAP ? "misaligned access"
         : number == SIGFPE                    ? "integer division by zero"
                                               : "access out of bounds");
}

// _setjmp and _longjmp switch stacks without the system call that swapcontext makes.
void transfer(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

void fibre() {
    for (Thread& self = threads[fibres];; self.finished = true) {
        transfer(self.place, scheduler);
        kernel(arguments);
    }
}

void add_fibre() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + (Word)fibres * STACK_BYTES;
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fibre, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
    ++fibres;
}

void join_clocks(Thread* warp, unsigned mask) {
    unsigned joined[32] = {};
    for (unsigned rest = mask; rest; rest &= rest - 1) {
        unsigned* const clock = warp[__builtin_ctz(rest)].clock;
        ++clock[__builtin_ctz(rest)];
        for (int lane = 0; lane < 32; ++lane) joined[lane] = clock[lane] > joined[lane] ? clock[lane] : joined[lane];
    }
    for (unsigned rest = mask; rest; rest &= rest - 1) memcpy(warp[__builtin_ctz(rest)].clock, joined, sizeof joined);
}

void run_block() {
    const unsigned count = blockDim.x;
    at_barrier = barriers = declarations = shared_used = 0;
    // A scrambled but repeatable order shows a missing barrier, whichever way the data flows.
    unsigned order[MAX_THREADS], random = blockIdx.x;
    for (unsigned i = 0; i < count; ++i) {
        random = random * 1664525 + 1013904223;
        const unsigned other = (random >> 16) % (i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
        threads[i].finished = false;
        threads[i].awaited = nullptr;
        memset(threads[i].clock, 0, sizeof threads[i].clock);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned i = 0; i < count; ++i) {
            Thread& thread = threads[threadIdx.x = order[i]];
            if (thread.finished || thread.awaited) continue;
            transfer(scheduler, thread.place);
            moved = true;
        }
    }
    for (threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x)
        if (const char* call = threads[threadIdx.x].awaited) fail("not all of its threads reach ", call);
}

}  // namespace

void __syncthreads() {
    Thread& self = threads[threadIdx.x];
    self.awaited = "__syncthreads";
    self.mask = 0;
    if (++at_barrier == blockDim.x) {
        ++barriers;
        while (at_barrier) threads[--at_barrier].awaited = nullptr;
    }
    transfer(self.place, scheduler);
}

const Word* meet(const char* kind, unsigned mask, Word given) {
    Thread &self = threads[threadIdx.x], *warp = threads + threadIdx.x / 32 * 32;
    if (!(mask >> threadIdx.x % 32 & 1)) fail("the lane is not in its own mask in ", kind);
    self.awaited = kind;
    self.mask = mask;
    self.given = given;
    unsigned missing = mask;
    for (; missing; missing &= missing - 1) {
        const Thread* other = warp + __builtin_ctz(missing);
        if (other >= threads + blockDim.x || !other->awaited || other->mask != mask) break;
        if (other->awaited != kind && strcmp(other->awaited, kind)) break;
    }
    if (!missing) {
        Word words[32];
        for (int lane = 0; lane < 32; ++lane) words[lane] = warp[lane].given;
        for (unsigned rest = mask; rest; rest &= rest - 1) {
            memcpy(warp[__builtin_ctz(rest)].received, words, sizeof words);
            warp[__builtin_ctz(rest)].awaited = nullptr;
        }
        if (!strcmp(kind, "__syncwarp")) join_clocks(warp, mask);  // a shuffle orders no memory
    }
    transfer(self.place, scheduler);
    return self.received;
}

Word shuffle(const char* kind, unsigned mask, Word given, unsigned lane) {
    if (!(mask >> lane % 32 & 1)) fail("a lane outside the mask is read by ", kind);
    return meet(kind, mask, given)[lane % 32];
}

void* shared_memory(const void* declaration, Word bytes) {
    for (unsigned i = 0; i < declarations; ++i)
        if (declared[i].declaration == declaration) return declared[i].memory;
    char* memory = shared + shared_used;
    shared_used += (bytes + 15) / 16 * 16;
    if (shared_used > SHARED_BYTES) fail("more than 48 KB of shared memory");
    declared[declarations++] = {declaration, memory};
    return memset(memory, 0xff, bytes);
}

void check_access(const void* address, Word bytes) {
    if ((Word)address % bytes) fail("misaligned access");
    if (bytes > 8 && (Word)address - (Word)shared < SHARED_BYTES) fail("a call for global memory is given shared memory");
}

// Returns what went wrong, or an empty string.
extern "C" const char* launch(void (*entry)(const Word*), const Word* words, unsigned blocks, unsigned size) {
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    struct sigaction ours = {}, theirs[5];
    ours.sa_handler = on_signal;
    for (int i = 0; i < 5; ++i) sigaction(signals[i], &ours, &theirs[i]);
    kernel = entry, arguments = words, gridDim.x = blocks, blockDim.x = size, problem[0] = 0;
    if (!sigsetjmp(escape, 1)) {
        while (fibres < size) add_fibre();
        // Backwards, as nothing may count on the order of blocks.
        for (blockIdx.x = blocks; blockIdx.x--;) run_block();
    }
    for (int i = 0; i < 5; ++i) sigaction(signals[i], &theirs[i], nullptr);
    return problem;
}
