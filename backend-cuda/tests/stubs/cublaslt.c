// A cuBLASLt of release VERSION, which multiplies nothing.

#include <stdio.h>
#include <stdlib.h>

#define CALL(name, parameters, ...) int name parameters { __VA_ARGS__; return 0; }
#define OBJECT(name) \
    CALL(name##Create, (void** object), *object = malloc(1)) \
    CALL(name##SetAttribute, (void)) \
    CALL(name##Destroy, (void* object), free(object))

size_t cublasLtGetCudartVersion(void) { return VERSION; }

CALL(cublasLtCreate, (void** handle), *handle = malloc(1))
CALL(cublasLtDestroy, (void), fputs("cublasLtDestroy voids a capture\n", stderr); abort())
OBJECT(cublasLtMatmulDesc)
OBJECT(cublasLtMatrixLayout)
OBJECT(cublasLtMatmulPreference)
CALL(cublasLtMatmulAlgoGetHeuristic,
     (void* handle, void* operation, void* a, void* b, void* c, void* d, void* preference,
      int wanted, void* results, int* found),
     *found = 1)
CALL(cublasLtMatmul, (void))
