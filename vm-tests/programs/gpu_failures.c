// Calls for NVIDIA's real libraries, which fail without a GPU. It prints each one's name, line and result.
#include "truth.h"
#include <cuda.h>
#include <cuda_runtime_api.h>

#define CALL(function, ...) printf(#function " %d %d\n", __LINE__, function(__VA_ARGS__))

int main(void) {
    void *pointer = NULL;
    ready();
#ifdef RUNTIME
    CALL(cudaMalloc, &pointer, 1000);
    CALL(cudaHostAlloc, &pointer, 1000, 0);
    CALL(cudaMemcpy, &pointer, &pointer, 8, cudaMemcpyDeviceToHost);
    CALL(cudaLaunchKernel, main, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, NULL);
    CALL(cudaDeviceSynchronize);
#else
    typeof(&cuLaunchKernel) launch = cuLaunchKernel;
    cuInit(0);
    cuGetProcAddress("cuLaunchKernel", (void **)&launch, CUDA_VERSION, 0, NULL);
    CALL(cuMemAlloc_v2, (CUdeviceptr *)&pointer, 1000);
    CALL(cuMemHostAlloc, &pointer, 1000, 0);
    CALL(cuMemcpyDtoH_v2, &pointer, 0, 8);
    CALL(cuStreamSynchronize, NULL);
    printf("cuLaunchKernel %d %d\n", __LINE__, launch(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
#endif
    return 0;
}
