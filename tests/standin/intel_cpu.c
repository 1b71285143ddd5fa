/* Forwards to the real plugin at REAL_PLUGIN, and tells it that the CPU's vendor id is Intel's. */
#include <dlfcn.h>
#include <string.h>

#include "ort_abi.h"

enum { INTEL = 0x8086 };

typedef struct {
  const OrtApi *(*GetApi)(uint32_t version);
  const char *(*GetVersionString)(void);
} Base;

static const Base *real_base;
static const OrtApi *real_api;
static Base base;
static void *plugin;
static union {
  OrtApi functions;
  void *room[640]; /* ORT does not say how long its table is; this is more than it has. */
} api;

static uint32_t vendor_id(const Hardware *device) {
  bool is_cpu = real_api->HardwareDevice_Type(device) == HARDWARE_CPU;
  return is_cpu ? INTEL : real_api->HardwareDevice_VendorId(device);
}

static const OrtApi *get_api(uint32_t version) {
  return real_base->GetApi(version) ? &api.functions : NULL;
}

Status *CreateEpFactories(const char *name, const Base *given, const void *logger,
                          OrtFactory **factories, size_t room, size_t *count) {
  real_base = given;
  real_api = given->GetApi(ABI_VERSION);
  memcpy(&api, real_api, sizeof api);
  api.functions.HardwareDevice_VendorId = vendor_id;
  base = (Base){get_api, given->GetVersionString};

  if (!(plugin = dlopen(REAL_PLUGIN, RTLD_NOW))) return real_api->CreateStatus(ORT_FAIL, dlerror());
  __typeof__(CreateEpFactories) *create = dlsym(plugin, "CreateEpFactories");
  return create(name, &base, logger, factories, room, count);
}

Status *ReleaseEpFactory(OrtFactory *factory) {
  __typeof__(ReleaseEpFactory) *release = dlsym(plugin, "ReleaseEpFactory");
  return release(factory);
}
