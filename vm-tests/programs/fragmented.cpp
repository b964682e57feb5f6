// Fills and fragments PyTorch's real CUDA caching allocator, prints its own figures for device 1, and waits.
// Given a path, it opens that as the driver opens its device, and forks a worker.
#include "truth.h"
#include <c10/cuda/CUDACachingAllocator.h>
#include <fcntl.h>
#include <vector>

namespace caching = c10::cuda::CUDACachingAllocator;

int main(int count, char **arguments) {
    setlinebuf(stdout);
    caching::init(2);
    cudaSetDevice(1);
    std::vector<void *> blocks;
    for (size_t index = 0; index < 600; index++) blocks.push_back(caching::raw_alloc(1000 + index * index * 17));
    for (size_t index = 0; index < blocks.size(); index += 2) caching::raw_delete(blocks[index]);
    try {
        caching::raw_alloc(size_t(20) << 30);
    } catch (const c10::OutOfMemoryError &) {
    }
    caching::raw_delete(caching::raw_alloc(size_t(3) << 30));
    if (caching::name() == "native") {
        auto stats = caching::getDeviceStats(1);
        auto allocated = stats.allocated_bytes[0], reserved = stats.reserved_bytes[0];
        printf("{\"allocated\": %ld, \"reserved\": %ld, \"cached\": %ld, \"fragmented\": %ld, \"most_allocated\": %ld, "
               "\"most_reserved\": %ld, \"retries\": %ld, \"failures\": %ld}\n",
               allocated.current, reserved.current, reserved.current - allocated.current,
               stats.inactive_split_bytes[0].current, allocated.peak, reserved.peak, stats.num_alloc_retries, stats.num_ooms);
    }
    if (count > 1 && open(arguments[1], O_CREAT | O_RDWR, 0600) >= 0 && fork() == 0) pause();
    ready();
    try {
        caching::raw_alloc(size_t(20) << 30);
    } catch (const c10::OutOfMemoryError &) {
        puts("caught");
    }
    ready();
    _exit(0);
}
