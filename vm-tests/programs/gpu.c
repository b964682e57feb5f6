// Device memory of known sizes. It prints the first call's result.
#include "truth.h"
#include <cuda_runtime_api.h>

int main(void) {
    void *kept = NULL, *block = NULL;
    ready();
    printf("result %d\n", cudaMalloc(&kept, 1000)); // @kept
    for (int round = 0; round < 10; round++) {
        cudaMalloc(&block, 512); // @churn
        cudaFree(block);
    }
    cudaMalloc(&block, (size_t)8 << 30); // @at_peak
    cudaFree(block);
    // A failure leaves the old pointer in place.
    cudaMalloc(&kept, (size_t)1 << 40); // @too_large
    cudaFree(NULL);
    cudaMalloc(&block, 1 << 20); // @after_peak
    return 0;
}
