/* The benchmark's GPU peer: loop.c's SEGAC on the puddle world, as one kernel.
 *
 * A group of 2 x COLUMN_THREADS threads trains a run. Each thread keeps the weights and traces of
 * one tile of the 10 x 10 grid in registers. A group that finishes a run takes the next from a
 * counter, so no group waits for a longer run. Run i has the random stream of loop.c's seed i.
 *
 * Arguments: runs episodes actor_lr critic_lr forgetting
 * For each tile shape, it prints the threads per run, the seconds, the step count, and the median
 * over the runs of their mean return in the last ten episodes. The seconds exclude a warm-up.
 */
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifndef __CUDACC__
#include "cuda_emulation.h"
#endif

#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr int GRID_SIZE = 10, WARP_SIZE = 32, MAX_STEPS = 1000, SCORED_EPISODES = 10;
constexpr float TWO_PI = 6.28318531f, LOG2_E = 1.44269504f;

struct RunResult { float score; int step_count; };
struct Arguments {
  int run_count, episode_count;
  float actor_lr, critic_lr, forgetting;
  int *next_run;
  RunResult *results;
};

/* Each puddle's centre and standard deviations. */
__constant__ float PUDDLES[3][4] = {{.3f, .6f, .1f, .03f}, {.4f, .5f, .03f, .1f}, {.8f, .9f, .03f, .1f}};

/* The top 24 bits of a linear congruential generator, in (0, 1]. */
__device__ inline float sample_uniform(uint64_t &state) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (unsigned(state >> 40) + 1) * 0x1p-24f;
}

template <int THREADS> __device__ inline float sum_group(float value) {
  FOR(level, 3) if (1 << level < THREADS) value += __shfl_xor_sync(ALL_LANES, value, 1 << level);
  return value;
}

/* The features are separable: feature (i, j) of a tile is rows[i] * columns[j]. */
template <int ROWS, int COLUMNS> struct Features {
  float rows[ROWS], columns[COLUMNS];

  __device__ Features(float x, float y, int first_row, int first_column) {
    const float scale = sqrtf(LOG2_E);
    float u = (x * (GRID_SIZE - 1) - first_row) * scale;
    float v = (y * (GRID_SIZE - 1) - first_column) * scale;
    FOR(i, ROWS) rows[i] = exp2f(-(u - i * scale) * (u - i * scale));
    FOR(j, COLUMNS) {
      bool is_padding = GRID_SIZE % COLUMNS && first_column + j >= GRID_SIZE;
      columns[j] = is_padding ? 0 : exp2f(-(v - j * scale) * (v - j * scale));
    }
  }

  __device__ float compute_dot(const float (&weights)[ROWS][COLUMNS]) const {
    float total = 0;
    FOR(i, ROWS) {
      float row_total = weights[i][0] * columns[0];
      FOR(j, COLUMNS - 1) row_total += weights[i][j + 1] * columns[j + 1];
      total += row_total * rows[i];
    }
    return total;
  }

  /* weights = decay * weights + scale * features */
  __device__ void add_to(float (&weights)[ROWS][COLUMNS], float decay, float scale) const {
    FOR(i, ROWS) FOR(j, COLUMNS) weights[i][j] = decay * weights[i][j] + scale * rows[i] * columns[j];
  }
};

template <int COLUMN_THREADS> __global__ void __launch_bounds__(WARP_SIZE) train(Arguments args) {
  constexpr int THREADS = 2 * COLUMN_THREADS, ROWS = GRID_SIZE / 2;
  constexpr int COLUMNS = (GRID_SIZE + COLUMN_THREADS - 1) / COLUMN_THREADS;
  using Tile = Features<ROWS, COLUMNS>;
  const int lane = threadIdx.x % THREADS, first_row = lane % 2 * ROWS, first_column = lane / 2 * COLUMNS;

  // The reward is a sum of four terms: a puddle in each of lanes 0 to 2, and a constant in lane 3.
  const float *puddle = PUDDLES[lane % 3], centre_x = puddle[0], centre_y = puddle[1];
  const float rate_x = lane < 3 ? -LOG2_E / (2 * puddle[2] * puddle[2]) : 0;
  const float rate_y = lane < 3 ? -LOG2_E / (2 * puddle[3] * puddle[3]) : 0;
  const float peak_reward = lane < 3 ? -2 / (TWO_PI * puddle[2] * puddle[3]) : lane == 3 ? -1 : 0;

  // xi[0] holds the value's weights, and xi[1 + k] the advantage's for action k.
  float theta[2][ROWS][COLUMNS] = {}, xi[3][ROWS][COLUMNS] = {}, z[3][ROWS][COLUMNS] = {};
  float x = 0, y = 0, total_reward = 0;
  Tile phi(x, y, first_row, first_column);
  uint64_t rng_state = 0;
  int run = -1, episode = args.episode_count - 1, step_count = 0, last_step = 0;
  bool is_over = true;

  while (true) {
    if (__any_sync(ALL_LANES, is_over)) {
      bool is_finished = is_over && ++episode == args.episode_count;
      if (__any_sync(ALL_LANES, is_finished)) {
        float score = sum_group<THREADS>(total_reward) / SCORED_EPISODES;
        if (is_finished && lane == 0) {
          if (0 <= run && run < args.run_count) args.results[run] = {score, step_count};
          run = atomicAdd(args.next_run, 1);
        }
        run = __shfl_sync(ALL_LANES, run, 0, THREADS);
        if (!__any_sync(ALL_LANES, run < args.run_count)) return;
        if (is_finished) {
          rng_state = run, episode = step_count = 0;
          FOR(i, ROWS) FOR(j, COLUMNS) {
            FOR(k, 2) theta[k][i][j] = 0;
            FOR(k, 3) xi[k][i][j] = 0;
          }
        }
      }
      if (is_over) {
        if (episode <= args.episode_count - SCORED_EPISODES) total_reward = 0;
        x = .2f, y = .4f, last_step = step_count + MAX_STEPS;
        phi = Tile(x, y, first_row, first_column);
        FOR(k, 3) FOR(i, ROWS) FOR(j, COLUMNS) z[k][i][j] = 0;
      }
    }

    float radius = sqrtf(-2 * logf(sample_uniform(rng_state)));
    float angle = TWO_PI * sample_uniform(rng_state);
    float rho[2] = {radius * cosf(angle), radius * sinf(angle)}, move[2], advantage = 0;
    bool exploit = sample_uniform(rng_state) > .01f;
    FOR(k, 2) {
      float slope = sum_group<THREADS>(phi.compute_dot(xi[1 + k]));
      rho[k] = exploit && slope * rho[k] < 0 ? -rho[k] : rho[k];
      advantage += slope * rho[k];
      move[k] = fminf(fmaxf(sum_group<THREADS>(phi.compute_dot(theta[k])) + rho[k], -1), 1);
    }
    x = __saturatef(x + .025f * move[0]), y = __saturatef(y + .025f * move[1]);
    float dx = x - centre_x, dy = y - centre_y;
    float reward = peak_reward * exp2f(rate_x * dx * dx + rate_y * dy * dy);
    bool at_goal = x + y > 1.9f;
    total_reward += reward;

    float error = reward - phi.compute_dot(xi[0]);
    Tile next(x, y, first_row, first_column);
    error += at_goal ? 0 : next.compute_dot(xi[0]);
    float critic_step = args.critic_lr * (sum_group<THREADS>(error) - advantage);
    FOR(k, 3) {
      phi.add_to(z[k], .5f, k ? rho[k - 1] : 1);
      FOR(i, ROWS) FOR(j, COLUMNS) xi[k][i][j] += critic_step * z[k][i][j];
    }

    advantage = rho[0] * phi.compute_dot(xi[1]) + rho[1] * phi.compute_dot(xi[2]);
    float actor_step = args.actor_lr * sum_group<THREADS>(advantage);
    FOR(k, 2) {
      phi.add_to(theta[k], 1, actor_step * rho[k]);
      FOR(i, ROWS) FOR(j, COLUMNS) xi[1 + k][i][j] *= args.forgetting;
    }
    phi = next;
    is_over = ++step_count == last_step || at_goal;
  }
}

static void check_status(cudaError_t status) {
  if (status != cudaSuccess) fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status)), exit(1);
}

template <int COLUMN_THREADS> void time_kernel(Arguments args) {
  constexpr auto kernel = train<COLUMN_THREADS>;
  int processor_count, blocks_per_processor, runs_per_block = WARP_SIZE / (2 * COLUMN_THREADS);
  check_status(cudaDeviceGetAttribute(&processor_count, cudaDevAttrMultiProcessorCount, 0));
  check_status(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_processor, kernel, WARP_SIZE, 0));
  int block_count = std::min(processor_count * blocks_per_processor, (args.run_count - 1) / runs_per_block + 1);

  std::vector<RunResult> results(args.run_count);
  size_t result_bytes = results.size() * sizeof(RunResult);
  std::chrono::duration<double> duration;
  for (int episode_count : {1, args.episode_count}) {
    args.episode_count = episode_count;
    void *parameters[] = {&args};
    auto start_time = std::chrono::steady_clock::now();
    check_status(cudaMemset(args.next_run, 0, sizeof(int)));
    check_status(cudaLaunchKernel(kernel, block_count, WARP_SIZE, parameters));
    check_status(cudaMemcpy(results.data(), args.results, result_bytes, cudaMemcpyDeviceToHost));
    duration = std::chrono::steady_clock::now() - start_time;
  }

  long step_count = 0;
  std::vector<float> scores;
  for (RunResult result : results) step_count += result.step_count, scores.push_back(result.score);
  std::sort(scores.begin(), scores.end());
  printf("%d %f %ld %f\n", 2 * COLUMN_THREADS, duration.count(), step_count, scores[scores.size() / 2]);
}

int main(int argc, char **argv) {
  if (argc != 6) return fputs("expected: runs episodes actor_lr critic_lr forgetting\n", stderr), 2;
  Arguments args{atoi(argv[1]), atoi(argv[2]), strtof(argv[3], 0), strtof(argv[4], 0), strtof(argv[5], 0)};
  if (args.run_count < 1 || args.episode_count < SCORED_EPISODES)
    return fprintf(stderr, "expected runs >= 1 and episodes >= 10; got %s and %s\n", argv[1], argv[2]), 2;
  check_status(cudaMalloc(&args.next_run, sizeof(int)));
  check_status(cudaMalloc(&args.results, args.run_count * sizeof(RunResult)));
  time_kernel<2>(args);
  time_kernel<4>(args);
}
