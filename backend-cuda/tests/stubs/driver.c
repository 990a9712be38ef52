// A CUDA driver of release VERSION that holds memory and runs no kernel.
//
// It acts as if another library were capturing a graph in global mode, on stream CAPTURING, and
// aborts on each call that would void that capture. It counts the calls that it gets.
//
//   STUB_CARDS       the digits of each GPU's compute capability, such as "61,90"
//   STUB_INTEGRATED  if set, the GPUs share the system's memory, which is full of cached pages
//   STUB_PIN_MIB     if set, the system is WSL 2, and pins no more than this

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801, RELAXED = 2, CAPTURING = 0xCA9 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { const char* name; long count; } calls[128];
static size_t pinned;
static _Thread_local int mode, contexts;

static long add(const char* name, long count) {
    pthread_mutex_lock(&lock);
    int at = 0;
    while (calls[at].name && strcmp(calls[at].name, name)) at++;
    if (count) calls[at].name = name;
    long total = calls[at].count += count;
    pthread_mutex_unlock(&lock);
    return total;
}

long stub_calls(const char* name) { return add(name, 0); }

// What the thread's last caller has left changed.
int stub_thread_state(void) { return mode + contexts; }

static void require(int holds, const char* call, const char* rule) {
    if (holds) return;
    fprintf(stderr, "%s %s\n", call, rule);
    abort();
}

#define CALL(name, parameters, ...) \
    int name parameters { add(#name, 1); __VA_ARGS__; return 0; }
// A call that needs a context, and that a capture allows only in relaxed mode.
#define GUARDED(name, parameters, ...) \
    CALL(name, parameters, \
         require(contexts > 0, #name, "needs a current context"); \
         require(mode == RELAXED, #name, "voids a capture unless the mode is relaxed"); \
         __VA_ARGS__)
#define FORBIDDEN(name) CALL(name, (void), require(0, #name, "must never be called"))
#define HANDLE ((void*)(uintptr_t)(0x10000 + add("handles", 1)))

FORBIDDEN(cuCtxSynchronize)
FORBIDDEN(cuCtxRecordEvent)
FORBIDDEN(cuStreamBeginCapture_v2)

static const char* cards(void) { return getenv("STUB_CARDS") ? getenv("STUB_CARDS") : "90"; }

static int attribute(int name, int device) {
    switch (name) {
        case 16: return 132;                                // multiprocessors
        case 18: return getenv("STUB_INTEGRATED") != NULL;  // integrated
        case 75: return cards()[3 * device] - '0';          // major capability
        case 76: return cards()[3 * device + 1] - '0';      // minor capability
        case 89: return getenv("STUB_PIN_MIB") == NULL;     // concurrent managed access
        case 115: return 1;                                 // memory pools
        default: return 0;
    }
}

CALL(cuDriverGetVersion, (int* version), *version = VERSION)
CALL(cuInit, (void))
// A real NVRTC calls this without asking whether it is there.
CALL(cuGetExportTable, (void), return NOT_SUPPORTED)
CALL(cuDeviceGetCount, (int* count), *count = (strlen(cards()) + 1) / 3)
CALL(cuDeviceGet, (int* device, int ordinal), *device = ordinal)
CALL(cuDeviceGetName, (char* name, int length, int device),
     snprintf(name, length, "Stub %d", device))
CALL(cuDeviceGetAttribute, (int* value, int name, int device), *value = attribute(name, device))
CALL(cuDeviceTotalMem_v2, (size_t* bytes), *bytes = (size_t)1 << 30)
CALL(cuDevicePrimaryCtxRetain, (uintptr_t* context, int device), *context = 0x100 + device)
CALL(cuDevicePrimaryCtxRelease_v2, (void))
CALL(cuCtxGetDevice, (int* device), *device = 0)
CALL(cuCtxGetId, (uintptr_t context, uint64_t* id), *id = context)
CALL(cuCtxPushCurrent_v2, (void), contexts++)
CALL(cuCtxPopCurrent_v2, (void), contexts--)
CALL(cuThreadExchangeStreamCaptureMode, (int* other), int own = mode; mode = *other; *other = own)

GUARDED(cuStreamCreate, (void** stream), *stream = HANDLE)
GUARDED(cuStreamDestroy_v2, (void))
GUARDED(cuStreamIsCapturing, (uintptr_t stream, int* status), *status = stream == CAPTURING)
GUARDED(cuStreamSynchronize, (void))
GUARDED(cuStreamWaitEvent, (uintptr_t stream),
        require(stream != CAPTURING, "cuStreamWaitEvent", "ties a capture to work outside it"))
GUARDED(cuEventCreate, (void** event), *event = HANDLE)
GUARDED(cuEventDestroy_v2, (void))
GUARDED(cuEventElapsedTime, (float* milliseconds), *milliseconds = 1)
GUARDED(cuEventRecord, (void))
GUARDED(cuEventSynchronize, (void))

// A pinned block starts with its size.
static int pin(char** start, size_t bytes) {
    const char* limit = getenv("STUB_PIN_MIB");
    if (limit && pinned + bytes > (size_t)atol(limit) << 20) return OUT_OF_MEMORY;
    size_t* block = aligned_alloc(256, 256 + bytes);
    pinned += *block = bytes;
    *start = (char*)block + 256;
    return 0;
}

GUARDED(cuMemGetInfo_v2, (size_t* free, size_t* total), *free = 1 << 20; *total = (size_t)1 << 30)
GUARDED(cuMemAlloc_v2, (void** start, size_t bytes), *start = aligned_alloc(256, bytes))
GUARDED(cuMemFree_v2, (void* start), free(start))
GUARDED(cuMemAllocFromPoolAsync, (void** start, size_t bytes),
        *start = memset(aligned_alloc(256, bytes), 0, bytes))
GUARDED(cuMemFreeAsync, (void* start), free(start))
GUARDED(cuMemPoolCreate, (void** pool), *pool = HANDLE)
GUARDED(cuMemPoolDestroy, (void))
GUARDED(cuMemPoolSetAttribute, (void))
GUARDED(cuMemPoolTrimTo, (void))
GUARDED(cuMemHostAlloc, (char** start, size_t bytes), return pin(start, bytes))
GUARDED(cuMemHostGetDevicePointer_v2, (void** address, void* start), *address = start)
GUARDED(cuMemFreeHost, (char* start), pinned -= *(size_t*)(start - 256); free(start - 256))
GUARDED(cuMemcpyAsync, (void* to, void* from, size_t bytes), memcpy(to, from, bytes))
GUARDED(cuMemcpyDtoHAsync_v2, (void* to, void* from, size_t bytes), memcpy(to, from, bytes))
GUARDED(cuMemcpyHtoDAsync_v2, (void* to, void* from, size_t bytes), memcpy(to, from, bytes))

GUARDED(cuModuleLoadDataEx, (void** module), *module = HANDLE)
GUARDED(cuModuleGetFunction, (void** function), *function = HANDLE)
GUARDED(cuModuleUnload, (void))
GUARDED(cuFuncGetAttribute, (int* value), *value = 1024)
GUARDED(cuFuncSetAttribute, (void))
GUARDED(cuTensorMapEncodeTiled, (void))
GUARDED(cuLaunchKernelEx, (void))

GUARDED(cuGraphCreate, (void** graph), *graph = HANDLE)
GUARDED(cuGraphDestroy, (void))
GUARDED(cuGraphAddKernelNode_v2, (void** node, void* graph, void* after, size_t count),
        *node = HANDLE; add("plain edges", count))
GUARDED(cuGraphAddEventRecordNode, (void** node), *node = HANDLE)
GUARDED(cuGraphInstantiateWithFlags, (void** instance), *instance = HANDLE)
GUARDED(cuGraphLaunch, (void))
GUARDED(cuGraphExecDestroy, (void))
#if VERSION >= 12030
GUARDED(cuGraphAddDependencies_v2, (void* graph, void* from, void* to, char* edge),
        add("programmatic edges", edge[0] == 1 && edge[1] == 0 && edge[2] == 1))
#endif
