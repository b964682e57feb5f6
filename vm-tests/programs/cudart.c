// A stand-in for the CUDA runtime, for machines without a GPU. NVIDIA's header checks the signatures.
#include <cuda_runtime_api.h>
#include <stdlib.h>

#define DEVICE_MEMORY ((size_t)16 << 30)
#define BASE ((size_t)0x7000 << 32)

cudaError_t cudaMalloc(void **pointer, size_t size) {
    static size_t next = BASE;
    if (size > DEVICE_MEMORY) return cudaErrorMemoryAllocation;
    // The real one uses the heap as well.
    free(malloc(64));
    *pointer = size ? (void *)__atomic_fetch_add(&next, size, __ATOMIC_RELAXED) : NULL;
    return cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
    return !pointer || (size_t)pointer >= BASE ? cudaSuccess : cudaErrorInvalidValue;
}
