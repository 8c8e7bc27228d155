/* Stands in for the JNI library of version 0.0.7. */
#include <stdint.h>

int32_t Java_org_liboptim_NativeJNI_optim_1version(void) { return 7; }
