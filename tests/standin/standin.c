/* A plugin EP for tests: real ORT loads it, and it plays whatever hardware it is told to.
 *
 * It reads `<library>.conf`, which __init__.py writes, and appends a line to `<library>.jsonl`
 * for each EP that ORT asks it to create. All state hangs off the factory, so one file can be
 * registered under several names.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ort_abi.h"
#include "system.h"

#define TRY(call)              \
  do {                         \
    Status *status = (call);   \
    if (status) return status; \
  } while (0)

enum { MAX_DEVICES = 8, MAX_FAULTS = 16, MAX_FIELDS = 6, MAX_TEXT = 4096 };

static const OrtApi *ort;
static const OrtEpApi *ep_api;

typedef struct {
  const char *kind;
  long milliseconds, after; /* It spares the first `after` runs of a session. */
  const char *option, *value; /* An empty option means always. */
} Fault;

typedef struct {
  bool is_host_cpu, has_memory;
  int type;
  uint32_t vendor_id, device_id;
  const char *vendor;
  Pairs *metadata, *ep_metadata, *ep_options, *verdicts;
  Fault faults[MAX_FAULTS];
  size_t fault_count;
  Hardware *hardware;
  MemoryInfo *memory[2];
} Device;

/* Factory, Ep, Kernel and Allocator start with ORT's table, so that its pointer is theirs. */
typedef struct {
  OrtFactory table;
  char *name;
  char *config; /* The file's text, which the strings of the factory and its devices point into. */
  char lost[MAX_TEXT];
  const char *vendor, *version, *lacks;
  uint32_t vendor_id;
  Device devices[MAX_DEVICES];
  size_t device_count;
} Factory;

typedef struct {
  OrtEp table;
  const Factory *factory;
  const Fault *faults[MAX_DEVICES * MAX_FAULTS];
  size_t fault_count;
  const Device *devices[MAX_DEVICES];
  size_t device_count;
  atomic_long runs;
} Ep;

typedef float (*Operator)(float);

typedef struct {
  OrtKernel table;
  const Ep *ep;
  Operator apply;
} Kernel;

typedef struct {
  OrtAllocator table;
  const MemoryInfo *info;
} Allocator;

static bool same(const char *a, const char *b) { return a && b && strcmp(a, b) == 0; }

static void beside_library(const char *suffix, char path[MAX_TEXT]) {
  library_path(path, MAX_TEXT - strlen(suffix));
  strcat(path, suffix);
}

/* ---- Faults ---- */

/* How many runs of its session began before this thread's, whose nodes run on this thread too. */
static _Thread_local long earlier_runs;

static const Fault *fault(const Ep *ep, const char *kind) {
  for (size_t i = 0; i < ep->fault_count; i++)
    if (same(ep->faults[i]->kind, kind) && earlier_runs >= ep->faults[i]->after) return ep->faults[i];
  return NULL;
}

/* A device is lost for as long as `<library>.lost.<its index>` exists. */
static Status *check_devices(const Ep *ep) {
  for (size_t i = 0; i < ep->device_count; i++) {
    char path[MAX_TEXT + 32];
    snprintf(path, sizeof path, "%s.%td", ep->factory->lost, ep->devices[i] - ep->factory->devices);
    if (access(path, F_OK) == 0) return ort->CreateStatus(ORT_EP_FAIL, "the stand-in's device is lost");
  }
  return NULL;
}

static void arm_faults(Ep *ep, const Device *device, const Pairs *options) {
  for (const Fault *f = device->faults; f < device->faults + device->fault_count; f++)
    if (!*f->option || same(ort->GetKeyValue(options, f->option), f->value))
      ep->faults[ep->fault_count++] = f;
}

/* Ends after ten minutes, so that a broken test leaves no process behind for good. */
static void hang(void) {
  wait_for(10 * 60 * 1000);
  _exit(EXIT_FAILURE);
}

/* ---- Running nodes ---- */

static float relu(float x) { return x > 0 ? x : 0; }
static float negate(float x) { return -x; }

/* Gives null for a node that is left to other EPs. */
static Status *find_operator(const Node *node, Operator *found) {
  const char *name;
  TRY(ort->Node_GetOperatorType(node, &name));
  *found = same(name, "Relu")  ? relu
           : same(name, "Neg") ? negate
           : same(name, "Abs") ? fabsf
                               : NULL;
  if (!*found) return NULL;

  const ValueInfo *input;
  const TypeInfo *type;
  const TensorInfo *tensor;
  int element;
  TRY(ort->Node_GetInputs(node, &input, 1));
  TRY(ort->GetValueInfoTypeInfo(input, &type));
  TRY(ort->CastTypeInfoToTensorInfo(type, &tensor));
  TRY(ort->GetTensorElementType(tensor, &element));
  if (element != ELEMENT_FLOAT) *found = NULL;
  return NULL;
}

static Status *compute(OrtKernel *self, void *state, KernelContext *context) {
  const Kernel *kernel = (Kernel *)self;
  TRY(check_devices(kernel->ep));
  if (fault(kernel->ep, "crash_run")) crash();
  if (fault(kernel->ep, "hang_run")) hang();
  if (fault(kernel->ep, "fail_run"))
    return ort->CreateStatus(ORT_EP_FAIL, "the stand-in was told to fail on run");

  const Value *input;
  Value *output;
  const int64_t *shape;
  size_t rank, bytes;
  int element;
  const void *from;
  void *to;
  TRY(ort->KernelContext_GetInput(context, 0, &input));
  TRY(ort->GetTensorElementTypeAndShapeDataReference(input, &element, &shape, &rank));
  TRY(ort->KernelContext_GetOutput(context, 0, shape, rank, &output));
  TRY(ort->GetTensorSizeInBytes(input, &bytes));
  TRY(ort->GetTensorData(input, &from));
  TRY(ort->GetTensorMutableData(output, &to));

  /* A wrong answer is off in direction and in size, so that any measure of agreement sees it. */
  bool wrong = fault(kernel->ep, "wrong");
  float factor = fault(kernel->ep, "inexact") ? 1.005f : 1;
  for (size_t i = 0; i < bytes / sizeof(float); i++) {
    float y = factor * kernel->apply(((const float *)from)[i]);
    ((float *)to)[i] = wrong ? -y - 100 : y;
  }
  return NULL;
}

static Status *create_state(OrtKernel *self, void *context, void **state) {
  *state = NULL;
  return NULL;
}

static void release_state(OrtKernel *self, void *state) {}

/* ---- The EP of one session ---- */

static const char *ep_name(const OrtEp *self) { return ((const Ep *)self)->factory->name; }

/* Each node is fused alone, so every graph that `compile` gets has exactly one. */
static Status *get_capability(OrtEp *self, const Graph *graph, GraphSupport *support) {
  size_t count;
  TRY(ort->Graph_GetNumNodes(graph, &count));
  if (count == 0 || fault((Ep *)self, "no_nodes")) return NULL;

  const Node *nodes[count];
  TRY(ort->Graph_GetNodes(graph, nodes, count));
  for (size_t i = 0; i < count; i++) {
    Operator apply;
    TRY(find_operator(nodes[i], &apply));
    if (apply) TRY(ep_api->EpGraphSupportInfo_AddNodesToFuse(support, &nodes[i], 1, NULL));
  }
  return NULL;
}

static Status *compile(OrtEp *self, const Graph **graphs, const Node **fused, size_t count,
                       OrtKernel **kernels, Node **context_nodes) {
  for (size_t i = 0; i < count; i++) {
    const Node *node;
    Operator apply;
    TRY(ort->Graph_GetNodes(graphs[i], &node, 1));
    TRY(find_operator(node, &apply));
    Kernel *kernel = malloc(sizeof *kernel);
    *kernel = (Kernel){{ABI_VERSION, create_state, compute, release_state}, (Ep *)self, apply};
    kernels[i] = &kernel->table;
  }
  return NULL;
}

static void release_kernels(OrtEp *self, OrtKernel **kernels, size_t count) {
  for (size_t i = 0; i < count; i++) free(kernels[i]);
}

/* The delay is here and not in `compute`, so that it does not grow with the number of nodes. */
static Status *on_run_start(OrtEp *self, const void *run_options) {
  earlier_runs = atomic_fetch_add(&((Ep *)self)->runs, 1);
  const Fault *slow = fault((Ep *)self, "slow");
  if (slow) wait_for(slow->milliseconds);
  return NULL;
}

/* ---- The record of sessions ---- */

typedef struct {
  char *bytes;
  size_t size;
} Text;

/* No piece is longer than a name or a few numbers. */
static void print(Text *out, const char *format, ...) {
  enum { ROOM = 256 };
  va_list values;
  va_start(values, format);
  out->bytes = realloc(out->bytes, out->size + ROOM);
  out->size += vsnprintf(out->bytes + out->size, ROOM, format, values);
  va_end(values);
}

static void print_string(Text *out, const char *text) {
  print(out, "\"");
  for (const unsigned char *c = (const unsigned char *)text; *c; c++)
    print(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  print(out, "\"");
}

static void print_pairs(Text *out, const char *name, const Pairs *pairs) {
  const char *const *keys, *const *values;
  size_t count;
  ort->GetKeyValuePairs(pairs, &keys, &values, &count);
  print(out, ",\"%s\":{", name);
  for (size_t i = 0; i < count; i++) {
    if (i) print(out, ",");
    print_string(out, keys[i]);
    print(out, ":");
    print_string(out, values[i]);
  }
  print(out, "}");
}

static void print_device(Text *out, const Factory *factory, const Device *device,
                         const Pairs *ep_metadata) {
  static const char *const types[] = {"cpu", "gpu", "npu"};
  const Hardware *hardware = device->hardware;
  print(out, "{\"index\":%td,\"type\":\"%s\",\"vendor_id\":%u,\"device_id\":%u,\"vendor\":",
          device - factory->devices, types[ort->HardwareDevice_Type(hardware)],
          ort->HardwareDevice_VendorId(hardware), ort->HardwareDevice_DeviceId(hardware));
  print_string(out, ort->HardwareDevice_Vendor(hardware));
  print_pairs(out, "metadata", ort->HardwareDevice_Metadata(hardware));
  print_pairs(out, "ep_metadata", ep_metadata);
  print(out, "}");
}

/* One write in append mode keeps the lines of concurrent processes apart. */
static bool append(const char *suffix, const char *line, size_t size) {
  char path[MAX_TEXT];
  beside_library(suffix, path);
  return append_at_once(path, line, size);
}

static bool record(const Factory *factory, const Device **devices, const Pairs *const *ep_metadata,
                   size_t count, const Pairs *config, const Pairs *options) {
  Text *out = &(Text){0};
  print(out, "{\"pid\":%d,\"ep\":", (int)getpid());
  print_string(out, factory->name);
  print_pairs(out, "config", config);
  print_pairs(out, "options", options);
  print(out, ",\"devices\":[");
  for (size_t i = 0; i < count; i++) {
    if (i) print(out, ",");
    print_device(out, factory, devices[i], ep_metadata[i]);
  }
  print(out, "]}\n");

  bool written = append(".jsonl", out->bytes, out->size);
  free(out->bytes);
  return written;
}

/* ---- Device memory, which is plain heap memory under another name ---- */

static void *allocate(OrtAllocator *self, size_t size) { return malloc(size); }
static void deallocate(OrtAllocator *self, void *block) { free(block); }
static const MemoryInfo *memory_of(const OrtAllocator *self) { return ((Allocator *)self)->info; }

static Status *create_allocator(OrtFactory *self, const MemoryInfo *info, const Pairs *options,
                                OrtAllocator **created) {
  Allocator *allocator = malloc(sizeof *allocator);
  *allocator = (Allocator){{ABI_VERSION, allocate, deallocate, memory_of, {0}}, info};
  *created = &allocator->table;
  return NULL;
}

static void release_allocator(OrtFactory *self, OrtAllocator *allocator) { free(allocator); }

static void release_transfer(OrtDataTransfer *self) {}

static bool can_copy(const OrtDataTransfer *self, const MemoryDevice *a, const MemoryDevice *b) {
  return true;
}

static Status *copy_tensors(OrtDataTransfer *self, const Value **from, Value **to, void **streams,
                            size_t count) {
  for (size_t i = 0; i < count; i++) {
    const void *source;
    void *target;
    size_t bytes;
    TRY(ort->GetTensorData(from[i], &source));
    TRY(ort->GetTensorMutableData(to[i], &target));
    TRY(ort->GetTensorSizeInBytes(from[i], &bytes));
    if (bytes) memcpy(target, source, bytes);
  }
  return NULL;
}

static Status *create_transfer(OrtFactory *self, OrtDataTransfer **created) {
  static OrtDataTransfer transfer = {ABI_VERSION, release_transfer, can_copy, copy_tensors};
  const Factory *factory = (Factory *)self;
  *created = NULL;
  for (size_t i = 0; i < factory->device_count; i++)
    if (factory->devices[i].has_memory) *created = &transfer;
  return NULL;
}

static Status *add_memory(const Factory *factory, Device *device, EpDevice *entry) {
  static const int kinds[] = {MEMORY_DEFAULT, MEMORY_HOST_ACCESSIBLE};
  static const char *const names[] = {"StandIn", "StandInHost"};
  int place = device->type == HARDWARE_NPU ? MEMORY_ON_NPU : MEMORY_ON_GPU;
  for (size_t i = 0; i < 2; i++) {
    TRY(ort->CreateMemoryInfo_V2(names[i], place, device->vendor_id,
                                 (int32_t)(device - factory->devices), kinds[i], 0,
                                 DEVICE_ALLOCATOR, &device->memory[i]));
    TRY(ep_api->EpDevice_AddAllocatorInfo(entry, device->memory[i]));
  }
  return NULL;
}

/* ---- The factory ---- */

static const char *factory_name(const OrtFactory *self) { return ((Factory *)self)->name; }
static const char *factory_vendor(const OrtFactory *self) { return ((Factory *)self)->vendor; }
static const char *factory_version(const OrtFactory *self) { return ((Factory *)self)->version; }
static uint32_t factory_vendor_id(const OrtFactory *self) { return ((Factory *)self)->vendor_id; }
static bool is_stream_aware(const OrtFactory *self) { return false; }

static Status *get_devices(OrtFactory *self, const Hardware *const *found, size_t found_count,
                           EpDevice **entries, size_t room, size_t *count) {
  Factory *factory = (Factory *)self;
  for (*count = 0; *count < factory->device_count && *count < room; ++*count) {
    Device *device = &factory->devices[*count];
    if (device->is_host_cpu) {
      for (size_t i = 0; i < found_count; i++)
        if (ort->HardwareDevice_Type(found[i]) == HARDWARE_CPU)
          device->hardware = (Hardware *)found[i];
    } else {
      TRY(ep_api->CreateHardwareDevice(device->type, device->vendor_id, device->device_id,
                                       device->vendor, device->metadata, &device->hardware));
    }
    TRY(ep_api->CreateEpDevice(self, device->hardware, device->ep_metadata, device->ep_options,
                               &entries[*count]));
    if (device->has_memory) TRY(add_memory(factory, device, entries[*count]));
  }
  return NULL;
}

static Status *find_device(const Factory *factory, const Hardware *hardware, const Device **found) {
  for (*found = factory->devices; *found < factory->devices + factory->device_count; ++*found)
    if ((*found)->hardware == hardware) return NULL;
  return ort->CreateStatus(ORT_FAIL, "the stand-in was given another EP's device");
}

/* Several devices get the worst of their verdicts. */
static Status *judge(OrtFactory *self, const Hardware *const *hardware, size_t count,
                     const char *compatibility, int *worst) {
  *worst = NOT_APPLICABLE;
  for (size_t i = 0; i < count; i++) {
    const Device *device;
    TRY(find_device((Factory *)self, hardware[i], &device));
    const char *verdict = ort->GetKeyValue(device->verdicts, compatibility);
    if (same(verdict, "error"))
      return ort->CreateStatus(ORT_FAIL, "the stand-in was told to give no verdict");
    int rank = same(verdict, "optimal")                ? OPTIMAL
               : same(verdict, "prefer_recompilation") ? PREFER_RECOMPILATION
               : same(verdict, "unsupported")          ? UNSUPPORTED
                                                       : NOT_APPLICABLE;
    if (rank > *worst) *worst = rank;
  }
  return NULL;
}

static void add_entries_under(const char *prefix, const Pairs *config, Pairs *options) {
  const char *const *keys, *const *values;
  size_t count, length = strlen(prefix);
  ort->GetKeyValuePairs(config, &keys, &values, &count);
  for (size_t i = 0; i < count; i++)
    if (strncmp(keys[i], prefix, length) == 0)
      ort->AddKeyValuePair(options, keys[i] + length, values[i]);
}

/* ORT files an EP's options under `ep.<name in lower case>.`; newer releases shorten CUDA's. */
static Pairs *provider_options(const char *name, const Pairs *config) {
  char prefix[MAX_TEXT];
  snprintf(prefix, sizeof prefix, "ep.%s.", name);
  for (char *c = prefix; *c; c++) *c = (char)tolower((unsigned char)*c);

  Pairs *options;
  ort->CreateKeyValuePairs(&options);
  add_entries_under(prefix, config, options);
  if (same(name, "CUDAExecutionProvider")) add_entries_under("ep.cuda.", config, options);
  return options;
}

static Status *create_ep(OrtFactory *self, const Hardware *const *hardware,
                         const Pairs *const *ep_metadata, size_t count,
                         const SessionOptions *session, const void *logger, OrtEp **created) {
  const Factory *factory = (Factory *)self;
  const Device *devices[MAX_DEVICES];
  if (count > MAX_DEVICES) return ort->CreateStatus(ORT_FAIL, "the stand-in got too many devices");
  for (size_t i = 0; i < count; i++) TRY(find_device(factory, hardware[i], &devices[i]));

  Ep ep = {.factory = factory,
           .device_count = count,
           .table = {.version = ABI_VERSION,
                     .GetName = ep_name,
                     .GetCapability = get_capability,
                     .Compile = compile,
                     .ReleaseNodeComputeInfos = release_kernels,
                     .OnRunStart = on_run_start}};
  memcpy(ep.devices, devices, count * sizeof *devices);
  Pairs *config;
  TRY(ort->GetSessionOptionsConfigEntries(session, &config));
  Pairs *options = provider_options(factory->name, config);
  for (size_t i = 0; i < count; i++) arm_faults(&ep, devices[i], options);
  bool recorded = record(factory, devices, ep_metadata, count, config, options);
  ort->ReleaseKeyValuePairs(options);
  ort->ReleaseKeyValuePairs(config);
  if (!recorded) return ort->CreateStatus(ORT_FAIL, "the stand-in cannot write its record");

  TRY(check_devices(&ep));
  if (fault(&ep, "crash_create")) crash();
  if (fault(&ep, "hang_create")) hang();
  const Fault *failure = fault(&ep, "fail_create");
  if (failure) {
    char text[MAX_TEXT];
    snprintf(text, sizeof text, "the stand-in was told to fail at creation%s%s",
             *failure->option ? ", for its option " : "", failure->option);
    return ort->CreateStatus(ORT_FAIL, text);
  }
  *created = memcpy(malloc(sizeof ep), &ep, sizeof ep);
  return NULL;
}

static void release_ep(OrtFactory *self, OrtEp *ep) { free(ep); }

static Status *explain_refusal(OrtFactory *self, const Hardware *hardware, Incompatibility *details) {
  const char *lacks = ((Factory *)self)->lacks;
  if (!*lacks) return NULL;
  return ep_api->DeviceEpIncompatibilityDetails_SetDetails(details, MISSING_DEPENDENCY, 0, lacks);
}

/* ---- Picking a variant ---- */

static bool has_goal(const Pairs *candidate, const char *goal) {
  for (long i = 0; i < atol(ort->GetKeyValue(candidate, "num_models")); i++) {
    char key[32];
    snprintf(key, sizeof key, "%ld.goal", i);
    if (same(ort->GetKeyValue(candidate, key), goal)) return true;
  }
  return same(ort->GetKeyValue(candidate, "goal"), goal);
}

/* It wants what the ABI's header wants of a candidate, and what ORT's example EP wants of one model. */
static bool is_well_formed(const Pairs *candidate) {
  const char *count = ort->GetKeyValue(candidate, "num_models");
  return count && ort->GetKeyValue(candidate, "0.ep_compatibility_info") &&
         (!same(count, "1") || ort->GetKeyValue(candidate, "ep_compatibility_info"));
}

static Status *select_candidate(OrtFactory *self, const Hardware *hardware,
                                const Pairs *const *candidates, size_t count,
                                const SessionOptions *session, size_t *index) {
  const Device *device;
  Pairs *config;
  TRY(find_device((Factory *)self, hardware, &device));
  TRY(ort->GetSessionOptionsConfigEntries(session, &config));
  Pairs *options = provider_options(((Factory *)self)->name, config);
  Ep ep = {0};
  arm_faults(&ep, device, options);
  append(".picks", "\n", 1);

  const char *goal = ort->GetKeyValue(options, "goal");
  if (!goal) goal = ort->GetKeyValue(config, "standin.goal");
  if (!goal) goal = ort->GetKeyValue(device->ep_metadata, "goal");
  bool well_formed = true, has_opinion = goal;
  *index = SIZE_MAX;
  for (size_t i = count; i-- > 0;) {
    well_formed = well_formed && is_well_formed(candidates[i]);
    if (well_formed && has_goal(candidates[i], goal)) *index = i;
  }
  ort->ReleaseKeyValuePairs(options);
  ort->ReleaseKeyValuePairs(config);

  if (fault(&ep, "crash_pick")) crash();
  if (fault(&ep, "hang_pick")) hang();
  if (fault(&ep, "fail_pick")) return ort->CreateStatus(ORT_FAIL, "the stand-in was told not to pick");
  if (fault(&ep, "bad_pick")) *index = count;
  if (!well_formed) return ort->CreateStatus(ORT_FAIL, "the stand-in got a malformed candidate");
  return has_opinion || *index == count ? NULL : ort->CreateStatus(ORT_NOT_IMPLEMENTED, "no goal");
}

/* ---- Configuration: lines of tab-separated fields, each about the last `device` above it ---- */

static uint32_t number(const char *text) { return (uint32_t)strtoul(text, NULL, 10); }

/* Gives the text up to a separator, and moves `rest` past it, or to null if there is none. */
static char *cut(char **rest, char separator) {
  char *start = *rest;
  if ((*rest = strchr(start, separator))) *(*rest)++ = '\0';
  return start;
}

static Device new_device(char **field) {
  Device device = {.is_host_cpu = same(field[1], "host_cpu"),
                   .type = same(field[1], "gpu")   ? HARDWARE_GPU
                           : same(field[1], "npu") ? HARDWARE_NPU
                                                   : HARDWARE_CPU,
                   .vendor = field[2],
                   .vendor_id = number(field[3]),
                   .device_id = number(field[4]),
                   .has_memory = number(field[5])};
  ort->CreateKeyValuePairs(&device.metadata);
  ort->CreateKeyValuePairs(&device.ep_metadata);
  ort->CreateKeyValuePairs(&device.ep_options);
  ort->CreateKeyValuePairs(&device.verdicts);
  return device;
}

static bool configure_device(Device *device, char **field) {
  if (same(field[0], "fault") && device->fault_count < MAX_FAULTS) {
    device->faults[device->fault_count++] =
        (Fault){field[1], number(field[2]), number(field[3]), field[4], field[5]};
    return true;
  }
  Pairs *pairs = same(field[0], "metadata")      ? device->metadata
                 : same(field[0], "ep_metadata") ? device->ep_metadata
                 : same(field[0], "ep_option")   ? device->ep_options
                 : same(field[0], "verdict")     ? device->verdicts
                                                 : NULL;
  if (pairs) ort->AddKeyValuePair(pairs, field[1], field[2]);
  return pairs != NULL;
}

static bool configure_line(Factory *factory, char *line) {
  char *field[MAX_FIELDS];
  for (size_t i = 0; i < MAX_FIELDS; i++) field[i] = line ? cut(&line, '\t') : "";

  if (same(field[0], "ep")) {
    factory->vendor = field[1];
    factory->vendor_id = number(field[2]);
    factory->version = field[3];
    factory->lacks = field[5];
    if (number(field[4])) {
      factory->table.version = ABI_WITH_SELECTION;
      factory->table.SelectBestModelCandidate = select_candidate;
    }
    return true;
  }
  if (same(field[0], "device") && factory->device_count < MAX_DEVICES) {
    factory->devices[factory->device_count++] = new_device(field);
    return true;
  }
  return factory->device_count &&
         configure_device(&factory->devices[factory->device_count - 1], field);
}

static bool configure(Factory *factory) {
  char path[MAX_TEXT];
  beside_library(".conf", path);
  FILE *file = fopen(path, "rb");
  if (!file) return false;
  fseek(file, 0, SEEK_END);
  size_t size = ftell(file);
  rewind(file);
  factory->config = calloc(size + 1, 1);
  bool ok = fread(factory->config, 1, size, file) == size;
  fclose(file);

  for (char *rest = factory->config; ok && rest && *rest;)
    ok = configure_line(factory, cut(&rest, '\n'));
  return ok && factory->vendor;
}

/* ---- Exports ---- */

/* Nothing is freed, so that a session may outlive the registration. */
Status *ReleaseEpFactory(OrtFactory *self) { return NULL; }

Status *CreateEpFactories(const char *name, const OrtApiBase *base, const void *logger,
                          OrtFactory **factories, size_t room, size_t *count) {
  ort = base->GetApi(ABI_VERSION);
  ep_api = ort->GetEpApi();

  Factory *factory = calloc(1, sizeof *factory);
  factory->name = strdup(name);
  beside_library(".lost", factory->lost);
  factory->table = (OrtFactory){.version = ABI_VERSION,
                                .GetName = factory_name,
                                .GetVendor = factory_vendor,
                                .GetSupportedDevices = get_devices,
                                .CreateEp = create_ep,
                                .ReleaseEp = release_ep,
                                .GetVendorId = factory_vendor_id,
                                .GetVersion = factory_version,
                                .ValidateCompiledModelCompatibilityInfo = judge,
                                .CreateAllocator = create_allocator,
                                .ReleaseAllocator = release_allocator,
                                .CreateDataTransfer = create_transfer,
                                .IsStreamAware = is_stream_aware,
                                .GetHardwareDeviceIncompatibilityDetails = explain_refusal};
  if (!configure(factory))
    return ort->CreateStatus(ORT_FAIL, "the stand-in's `.conf` file is missing or invalid");
  factories[0] = &factory->table;
  *count = 1;
  return NULL;
}
