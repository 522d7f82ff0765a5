// The race detector, which follows machine.cpp in one source. Kernels are compiled with -fsanitize=thread, and
// these are the hooks that they then call. Two accesses to a word race if one writes, not both are atomic, and
// neither a barrier nor the order of the graph's nodes puts one before the other.
#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

enum Kind { READ, WRITE, ATOMIC };
constexpr Word PAGE = 4096, MOST_PAGES = 20000;

// A task is a kernel, or a call of cuBLAS. Task 0 stands for no access.
struct Access {
    unsigned task, block, barriers;
    unsigned thread : 10, clock : 21, atomic : 1;
};

// Of many reads two are kept: the latest, and the one that is hardest to order with it.
struct Cell { Access write, read, other_read; };

unsigned task;
unsigned accesses, most_accesses, counted_block, counted_task;
std::vector<unsigned> beside;  // the earlier tasks that may still be running
std::unordered_map<Word, std::unique_ptr<Cell[]>> pages;
struct { Word page; Cell* cells; } recent[64];

std::map<Word, Word> allocations;  // where each begins, by its end

bool is_allocated(Word address, Word bytes) {
    const auto found = allocations.lower_bound(address + bytes);
    return found != allocations.end() && found->second <= address;
}

Cell& cell_at(Word address) {
    auto& entry = recent[address / PAGE % 64];
    if (entry.page != address / PAGE) {
        auto& cells = pages[address / PAGE];
        if (!cells) cells.reset(new Cell[PAGE / 4]());
        entry = {address / PAGE, cells.get()};
    }
    return entry.cells[address % PAGE / 4];
}

// 0 if an earlier access is ordered before the current thread's. Else the farther apart they are, the higher.
int distance(const Access& earlier, bool in_shared) {
    if (earlier.task != task) return !in_shared && std::count(beside.begin(), beside.end(), earlier.task) ? 4 : 0;
    if (earlier.block != blockIdx.x) return in_shared ? 0 : 3;
    if (earlier.thread == threadIdx.x || earlier.barriers != barriers) return 0;
    if (earlier.thread / 32 != threadIdx.x / 32) return 2;
    return threads[threadIdx.x].clock[earlier.thread % 32] <= earlier.clock;
}

// Returns the access that this one races with, if any.
const Access* record(Word address, Word bytes, Kind kind) {
    const bool in_shared = address - (Word)shared < SHARED_BYTES;
    const unsigned clock = threads[threadIdx.x].clock[threadIdx.x % 32];
    const Access now = {task, blockIdx.x, barriers, threadIdx.x, clock, kind == ATOMIC};
    for (Word word = address; word < address + bytes; word += 4) {
        Cell& cell = cell_at(word);
        if (!(kind == ATOMIC && cell.write.atomic) && distance(cell.write, in_shared)) return &cell.write;
        if (kind == READ) {
            if (distance(cell.read, in_shared) > distance(cell.other_read, in_shared)) cell.other_read = cell.read;
            cell.read = now;
            continue;
        }
        if (distance(cell.read, in_shared)) return &cell.read;
        if (distance(cell.other_read, in_shared)) return &cell.other_read;
        cell.write = now;
    }
    return nullptr;
}

inline void access(const void* pointer, Word bytes, Kind kind) {
    const Word address = (Word)pointer;
    if (address - (Word)stacks < (Word)MAX_THREADS * STACK_BYTES || address - (Word)threads < sizeof threads) return;
    if (pointer == &threadIdx || pointer == &blockIdx) return;
    if (is_allocated(address, bytes)) {
        if (counted_task != task || counted_block != blockIdx.x) accesses = 0, counted_task = task, counted_block = blockIdx.x;
        most_accesses = std::max(most_accesses, accesses += bytes / 4);
    } else if (address - (Word)shared >= SHARED_BYTES) {
        if (kind != READ) fail("access out of bounds");
        return;  // arguments and constants
    }
    if (const Access* other = record(address, bytes, kind)) {
        char text[80] = "another node of the graph";
        if (other->task == task) snprintf(text, sizeof text, "block %u, thread %u", other->block, other->thread);
        fail(kind == READ ? "a read races with " : "a write races with ", text);
    }
}

}  // namespace

void note_atomic(const void* address, Word bytes) {
    check_access(address, bytes);
    access(address, bytes, ATOMIC);
}

extern "C" {

void note_allocation(Word begin, Word bytes, bool exists) {
    if (exists) allocations[begin + bytes] = begin;
    else allocations.erase(begin + bytes);
}

// The most words of device memory that one block has touched since the last call.
unsigned busiest_block() { return std::exchange(most_accesses, 0); }

void begin_task(unsigned number, const unsigned* others, unsigned count) {
    task = number;
    beside.assign(others, others + count);
    if (!count && pages.size() > MOST_PAGES) {
        pages.clear();
        memset(recent, 0, sizeof recent);
    }
}

// For a task that is no kernel. Returns what went wrong, or an empty string.
const char* touch(const void* address, Word bytes, bool writes) {
    threadIdx.x = blockIdx.x = 0;
    return record((Word)address, bytes, writes ? WRITE : READ) ? "it races with another node of the graph" : "";
}

#define HOOKS(bytes) \
    void __tsan_read##bytes(const void* address) { access(address, bytes, READ); } \
    void __tsan_write##bytes(const void* address) { access(address, bytes, WRITE); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(const void* address, Word bytes) { access(address, bytes, READ); }
void __tsan_write_range(const void* address, Word bytes) { access(address, bytes, WRITE); }
void __tsan_init() {}
}
