/* A custom operator library with one operator, test.Twice, on four floats. It links nothing. */
#include <stddef.h>
#include <stdint.h>

typedef void *(*Function)();
enum { /* Slots of OrtApi. */
  CREATE_DOMAIN = 26, DOMAIN_ADD = 27, ADD_DOMAIN = 28, GET_DATA = 51, GET_INPUT = 90, GET_OUTPUT = 91
};
static const Function *api;

#define CALL(slot, types, ...) ((void *(*)types)api[slot])(__VA_ARGS__)

static void *create(void) { return &api; }
static void destroy(void) {}
static const char *name(void) { return "Twice"; }
static const char *any_ep(void) { return NULL; }
static size_t zero(void) { return 0; } /* Required, and in default memory. */
static size_t one(void) { return 1; } /* A count, and also the type float. */

static void compute(void *kernel, void *context) {
  void *input, *output;
  float *x, *y;
  int64_t shape[] = {4};
  CALL(GET_INPUT, (void *, size_t, void **), context, 0, &input);
  CALL(GET_OUTPUT, (void *, size_t, int64_t *, size_t, void **), context, 0, shape, 1, &output);
  CALL(GET_DATA, (void *, float **), input, &x);
  CALL(GET_DATA, (void *, float **), output, &y);
  for (int i = 0; i < 4; i++) y[i] = 2 * x[i];
}

static struct {
  uint32_t version;
  void *functions[32];
} twice = {13, {create, name, any_ep, one, one, one, one, compute, destroy, zero, zero, zero}};

void *RegisterCustomOps(void *options, const Function *(**get_api)(uint32_t)) {
  void *domain;
  api = (*get_api)(7);
  CALL(CREATE_DOMAIN, (const char *, void **), "test", &domain);
  CALL(DOMAIN_ADD, (void *, void *), domain, &twice);
  return CALL(ADD_DOMAIN, (void *, void *), options, domain);
}
