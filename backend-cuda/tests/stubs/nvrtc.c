// An NVRTC of release VERSION, which compiles any text to one byte.

#define CALL(name, parameters, ...) int name parameters { __VA_ARGS__; return 0; }
#define OUTPUT(name) \
    CALL(name##Size, (void* program, unsigned long* bytes), *bytes = 1) \
    CALL(name, (void* program, char* output), *output = 0)

CALL(nvrtcVersion, (int* major, int* minor), *major = VERSION / 1000; *minor = VERSION % 1000 / 10)
CALL(nvrtcGetNumSupportedArchs, (int* count), *count = 2)
CALL(nvrtcGetSupportedArchs, (int* all), all[0] = VERSION < 13000 ? 70 : 75; all[1] = 90)
CALL(nvrtcCreateProgram, (void** program), *program = program)
CALL(nvrtcDestroyProgram, (void))
CALL(nvrtcAddNameExpression, (void))
CALL(nvrtcCompileProgram, (void))
CALL(nvrtcGetLoweredName, (void* program, const char* name, const char** lowered), *lowered = name)
OUTPUT(nvrtcGetProgramLog)
OUTPUT(nvrtcGetPTX)
OUTPUT(nvrtcGetCUBIN)
