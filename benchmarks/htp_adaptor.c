// Lets ExecuTorch 1.4 and 1.5, which are built for QNN 2.37, use the HTP emulator of a later QNN.
// The payload of the HTP's device configuration has since moved from byte 4 to byte 8. This library
// takes the place of libQnnHtp.so, moves the payload, and passes everything on to the real one.

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
  kInterfaceBytes = 1024,
  kDeviceCreateOffset = 360,  // Of the pointer to deviceCreate, in the interface.
  kMostConfigs = 16,
  kCustomOption = 0,
  kOldOffset = 4,
  kNewOffset = 8,
  kPayloadBytes = 8,
  kCustomBytes = 64,
};

typedef struct {
  int option;
  void* value;
} Config;
typedef uint64_t (*DeviceCreate)(void* log, const Config** configs, void** device);
typedef uint64_t (*GetProviders)(const void*** providers, uint32_t* count);

static DeviceCreate real_device_create;

static uint64_t device_create(void* log, const Config** given, void** device) {
  static Config configs[kMostConfigs];
  static char customs[kMostConfigs][kCustomBytes];
  static const Config* list[kMostConfigs + 1];
  int count = 0;
  for (; given != NULL && count < kMostConfigs && given[count] != NULL; ++count) {
    configs[count] = *given[count];
    list[count] = &configs[count];
    if (configs[count].option != kCustomOption) continue;
    const char* old = configs[count].value;
    memcpy(customs[count], old, kOldOffset);
    memcpy(customs[count] + kNewOffset, old + kOldOffset, kPayloadBytes);
    configs[count].value = customs[count];
  }
  list[count] = NULL;
  return real_device_create(log, given != NULL ? list : NULL, device);
}

uint64_t QnnInterface_getProviders(const void*** providers, uint32_t* count) {
  static void* interface[kInterfaceBytes / sizeof(void*)];
  static const void* ours[] = {interface};
  const GetProviders get = dlsym(dlopen(REAL_HTP, RTLD_NOW), "QnnInterface_getProviders");
  const void** real = NULL;
  const uint64_t error = get(&real, count);
  if (error != 0) return error;
  memcpy(interface, real[0], kInterfaceBytes);
  real_device_create = interface[kDeviceCreateOffset / sizeof(void*)];
  interface[kDeviceCreateOffset / sizeof(void*)] = device_create;
  *providers = ours;
  *count = 1;
  return 0;
}
