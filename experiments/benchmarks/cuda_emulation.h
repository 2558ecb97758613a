/* The part of CUDA that segac.cu uses, for checking its logic with a C++ compiler and no GPU.
 *
 * A kernel runs as one warp. Its lanes are coroutines, which switch at each shuffle and vote.
 */
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __constant__ const
#define __device__
#define __global__
#define __launch_bounds__(threads)

enum cudaError_t { cudaSuccess };
enum { cudaDevAttrMultiProcessorCount, cudaMemcpyDeviceToHost };
static struct { int x; } threadIdx;

namespace emulation {
constexpr int LANE_COUNT = 32;
static ucontext_t host_context, lane_contexts[LANE_COUNT];
static std::function<void()> kernel_call;

/* Publishes `value`, and returns every lane's once all have published. */
static const double *exchange_values(double value) {
  static double buffers[2][LANE_COUNT];  // A lane may publish again before the others have read.
  static int buffer_indices[LANE_COUNT];
  int lane = threadIdx.x;
  double *values = buffers[buffer_indices[lane] ^= 1];
  values[lane] = value;
  swapcontext(&lane_contexts[lane], &lane_contexts[(lane + 1) % LANE_COUNT]);
  threadIdx.x = lane;
  return values;
}

static void run_lane(int lane) { threadIdx.x = lane, kernel_call(); }
}  // namespace emulation

static float __shfl_xor_sync(unsigned, float value, int mask) {
  const double *values = emulation::exchange_values(value);
  return values[threadIdx.x ^ mask];
}

static int __shfl_sync(unsigned, int value, int source_lane, int width) {
  const double *values = emulation::exchange_values(value);
  return values[threadIdx.x / width * width + source_lane];
}

static bool __any_sync(unsigned, bool predicate) {
  const double *values = emulation::exchange_values(predicate);
  return std::count(values, values + emulation::LANE_COUNT, 1.);
}

static int atomicAdd(int *counter, int increment) { return (*counter += increment) - increment; }
static float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }

template <class T> cudaError_t cudaLaunchKernel(void (*kernel)(T), int, int, void **parameters) {
  using namespace emulation;
  static char stacks[LANE_COUNT][1 << 16];
  kernel_call = [=] { kernel(*(T *)parameters[0]); };
  for (int lane = 0; lane < LANE_COUNT; lane++) {
    ucontext_t *context = &lane_contexts[lane];
    getcontext(context);
    context->uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
    context->uc_link = lane + 1 < LANE_COUNT ? context + 1 : &host_context;
    makecontext(context, (void (*)())run_lane, 1, lane);
  }
  swapcontext(&host_context, lane_contexts);
  return cudaSuccess;
}

template <class T> cudaError_t cudaMalloc(T **pointer, size_t size) {
  return *pointer = (T *)malloc(size), cudaSuccess;
}

template <class T> cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *count, T, int, int) {
  return *count = 1, cudaSuccess;
}

static cudaError_t cudaDeviceGetAttribute(int *value, int, int) { return *value = 1, cudaSuccess; }
static const char *cudaGetErrorString(cudaError_t) { return "no error"; }

static cudaError_t cudaMemset(void *target, int value, size_t size) {
  return memset(target, value, size), cudaSuccess;
}

static cudaError_t cudaMemcpy(void *target, const void *source, size_t size, int) {
  return memcpy(target, source, size), cudaSuccess;
}
