// A stand-in for libcuda, for machines without a GPU. NVIDIA's header checks the signatures.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICE_MEMORY ((size_t)16 << 30)
#define BASE ((size_t)0x7000 << 32)
// Nothing is folded or inlined, since each function must keep an address of its own.
#define API __attribute__((noipa)) CUresult

static size_t next = BASE;
static unsigned work, launches_left;
static CUresult fault, sticky;

// The next synchronisation takes this long.
void stand_in_work(unsigned microseconds) { work = microseconds; }

// The last kernel fails. A synchronisation notices at once, and a launch only after so many others.
void stand_in_fail(int code, unsigned launches) { fault = code, launches_left = launches; }

static CUresult finish(void) {
    if (work) usleep(__atomic_exchange_n(&work, 0, __ATOMIC_RELAXED));
    return sticky = fault;
}

static CUresult launch(void) { return fault && !launches_left-- ? sticky = fault : sticky; }

static CUresult on_device(CUdeviceptr *pointer, size_t size) {
    if (size > DEVICE_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
    // The real one uses the heap as well.
    free(malloc(64));
    *pointer = __atomic_fetch_add(&next, (size + 511) & ~511ul, __ATOMIC_RELAXED);
    return sticky;
}

static CUresult on_host(void *pointer, size_t size) { return *(void **)pointer = malloc(size), sticky; }

API cuInit(unsigned flags) { return CUDA_SUCCESS; }

API cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    Dl_info self;
    dladdr(finish, &self);
    return (*function = dlsym(dlopen(self.dli_fname, RTLD_NOW), name)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

API cuMemAlloc(CUdeviceptr *p, size_t size) { return on_device(p, size); }
API cuMemAllocAsync(CUdeviceptr *p, size_t size, CUstream s) { return on_device(p, size); }
API cuMemAllocFromPoolAsync(CUdeviceptr *p, size_t size, CUmemoryPool pool, CUstream s) { return on_device(p, size); }
API cuMemAllocManaged(CUdeviceptr *p, size_t size, unsigned flags) { return on_device(p, size); }
API cuMemAllocPitch(CUdeviceptr *p, size_t *pitch, size_t width, size_t height, unsigned element) {
    return on_device(p, (*pitch = (width + 511) & ~511ul) * height);
}
API cuMemAllocHost(void **p, size_t size) { return on_host(p, size); }
API cuMemHostAlloc(void **p, size_t size, unsigned flags) { return on_host(p, size); }
API cuMemHostRegister(void *p, size_t size, unsigned flags) { return sticky; }
API cuMemFree(CUdeviceptr p) { return !p || p >= BASE ? finish() : CUDA_ERROR_INVALID_VALUE; }
API cuMemFreeAsync(CUdeviceptr p, CUstream s) { return sticky; }
API cuMemFreeHost(void *p) { return free(p), finish(); }
API cuMemHostUnregister(void *p) { return sticky; }
API cuMemCreate(CUmemGenericAllocationHandle *h, size_t size, const CUmemAllocationProp *prop, unsigned long long flags) {
    return on_device(h, 1);
}
API cuMemMap(CUdeviceptr p, size_t size, size_t offset, CUmemGenericAllocationHandle h, unsigned long long flags) { return sticky; }
API cuMemUnmap(CUdeviceptr p, size_t size) { return sticky; }
API cuMemRelease(CUmemGenericAllocationHandle h) { return sticky; }

API cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { return finish(); }
API cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) { return sticky; }
API cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return finish(); }
API cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream s) { return sticky; }
API cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { return finish(); }
API cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream s) { return sticky; }
API cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) { return finish(); }
API cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) { return sticky; }
API cuMemcpyPeer(CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size) { return finish(); }
API cuMemcpyPeerAsync(CUdeviceptr to, CUcontext a, CUdeviceptr from, CUcontext b, size_t size, CUstream s) { return sticky; }
API cuMemcpy2D(const CUDA_MEMCPY2D *copy) { return finish(); }
API cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *copy) { return finish(); }
API cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream s) { return sticky; }
API cuMemcpy3D(const CUDA_MEMCPY3D *copy) { return finish(); }
API cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream s) { return sticky; }

#define SIZES unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared
API cuLaunchKernel(CUfunction f, SIZES, CUstream s, void **arguments, void **extra) { return launch(); }
API cuLaunchCooperativeKernel(CUfunction f, SIZES, CUstream s, void **arguments) { return launch(); }
API cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **arguments, void **extra) { return launch(); }
API cuGraphLaunch(CUgraphExec graph, CUstream s) { return launch(); }
API cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) { return on_host(f, 1); }
API cuLibraryGetKernel(CUkernel *k, CUlibrary library, const char *name) { return on_host(k, 1); }
API cuKernelGetFunction(CUfunction *f, CUkernel k) { return on_host(f, 1); }

API cuCtxSynchronize(void) { return finish(); }
API cuCtxSynchronize_v2(CUcontext context) { return finish(); }
API cuStreamSynchronize(CUstream s) { return finish(); }
API cuStreamQuery(CUstream s) { return work ? CUDA_ERROR_NOT_READY : finish(); }
API cuEventSynchronize(CUevent e) { return finish(); }
API cuEventQuery(CUevent e) { return work ? CUDA_ERROR_NOT_READY : finish(); }
API cuEventRecord(CUevent e, CUstream s) { return sticky; }
API cuStreamBeginCapture(CUstream s, CUstreamCaptureMode mode) { return sticky; }
API cuStreamEndCapture(CUstream s, CUgraph *graph) { return sticky; }
API cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
API cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return on_host(context, 1); }
API cuCtxCreate(CUcontext *context, CUctxCreateParams *parameters, unsigned flags, CUdevice device) { return on_host(context, 1); }
// From before CUDA 13, whose header no longer has it.
API cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) { return on_host(context, 1); }
