/* The benchmark's native peer: SEGAC or RLSEGAC with the regular gradient and no discount, as a
 * scalar loop for one core. It is specialised at compile time, by -DPUDDLE=0|1 and -DRLS=0|1.
 *
 * Arguments: runs episodes actor_lr critic_lr forgetting
 * For each seed on stdin, it prints the seconds, the step count, and the median over the runs of
 * their mean return in the last ten episodes.
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FOR(i, count) for (int i = 0; i < (count); i++)
#define ALIGNED _Alignas(64)
enum { GRID_SIZE = 10, FEATURES = 100, ACTIONS = 1 + PUDDLE, WEIGHTS = FEATURES * (1 + ACTIONS) };
enum { PADDED = (WEIGHTS + 15) / 16 * 16 };

typedef struct { float x, y, reward; int at_goal; } EnvState;
typedef struct {
  ALIGNED float xi[PADDED], z[PADDED], theta[ACTIONS][FEATURES], p[RLS ? PADDED : 1][PADDED];
} Learner;

static float actor_lr, critic_lr, forgetting;
static uint64_t rng_state;

/* The top 24 bits of a linear congruential generator, in (0, 1]. */
static float sample_uniform(void) {
  rng_state = rng_state * 6364136223846793005u + 1442695040888963407u;
  return ((rng_state >> 40) + 1) * 0x1p-24f;
}

static float clip(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

static float compute_dot(const float *a, const float *b, int count) {
  float total = 0;
  FOR(i, count) total += a[i] * b[i];
  return total;
}

static EnvState step_env(EnvState w, const float *a) {
  if (PUDDLE) {
    static const float cx[] = {.3, .4, .8}, cy[] = {.6, .5, .9};
    static const float sx[] = {.1, .03, .03}, sy[] = {.03, .1, .1};
    float x = clip(w.x + .025f * a[0], 0, 1), y = clip(w.y + .025f * a[ACTIONS - 1], 0, 1);
    float depth = 0;
    FOR(k, 3) {
      float u = (x - cx[k]) / sx[k], v = (y - cy[k]) / sy[k];
      depth += expf(fmaxf(-(u * u + v * v) / 2, -80)) / (2 * (float)M_PI * sx[k] * sy[k]);
    }
    return (EnvState){x, y, -1 - 2 * depth, x + y > 1.9f};
  }
  float speed = clip(w.y + .001f * a[0] - .0025f * cosf(3 * w.x), -.07f, .07f);
  float x = clip(w.x + speed, -1.5f, .5f);
  return (EnvState){x, x > -1.5f ? speed : 0, x < .5f ? -1 : 100, x >= .5f};
}

static void compute_features(EnvState w, float *phi) {
  float u = (PUDDLE ? w.x : (w.x + 1.5f) / 2) * (GRID_SIZE - 1);
  float v = (PUDDLE ? w.y : (w.y + .07f) / .14f) * (GRID_SIZE - 1);
  float x_kernels[16], y_kernels[16];
  FOR(i, 16) x_kernels[i] = expf(-fminf((u - i) * (u - i), 30));
  FOR(i, 16) y_kernels[i] = expf(-fminf((v - i) * (v - i), 30));
  FOR(i, GRID_SIZE) FOR(j, GRID_SIZE) phi[GRID_SIZE * i + j] = x_kernels[i] * y_kernels[j];
}

static void update_critic(Learner *l, const float *d, float error) {
  if (!RLS) {
    FOR(i, PADDED) l->xi[i] += critic_lr * error * l->z[i];
    return;
  }
  ALIGNED float g[PADDED], h[PADDED] = {0};
  FOR(i, WEIGHTS) {
    g[i] = compute_dot(l->p[i], l->z, PADDED);
    FOR(j, PADDED) h[j] += d[i] * l->p[i][j];
  }
  float scale = 1 / (1 + compute_dot(h, l->z, PADDED));
  FOR(i, WEIGHTS) {
    l->xi[i] += scale * error * g[i];
    FOR(j, PADDED) l->p[i][j] -= scale * g[i] * h[j];
  }
}

static int run_episode(Learner *l, float *total) {
  EnvState state = PUDDLE ? (EnvState){.2f, .4f} : (EnvState){-.5f, 0};
  ALIGNED float buffers[2][112], psi[PADDED] = {0}, d[PADDED] = {0};
  float *w = l->xi + FEATURES, *phi = buffers[0], *next = buffers[1];
  int length = 0;
  memset(l->z, 0, sizeof l->z);
  compute_features(state, phi);
  while (!state.at_goal && length < 1000) {
    float radius = sqrtf(-2 * logf(sample_uniform())), angle = 2 * (float)M_PI * sample_uniform();
    float rho[2] = {radius * cosf(angle), PUDDLE ? radius * sinf(angle) : 0}, a[ACTIONS];
    int exploit = sample_uniform() > .01f;
    FOR(k, ACTIONS) {
      float slope = compute_dot(w + k * FEATURES, phi, FEATURES);
      rho[k] = exploit & (slope * rho[k] < 0) ? -rho[k] : rho[k];
      a[k] = clip(compute_dot(l->theta[k], phi, FEATURES) + rho[k], -1, 1);
    }
    state = step_env(state, a);
    compute_features(state, next);
    *total += state.reward;

    FOR(i, FEATURES) psi[i] = phi[i];
    FOR(k, ACTIONS) FOR(i, FEATURES) psi[(k + 1) * FEATURES + i] = rho[k] * phi[i];
    FOR(i, PADDED) l->z[i] = .5f * l->z[i] + psi[i], d[i] = psi[i];
    if (!state.at_goal) FOR(i, FEATURES) d[i] -= next[i];
    update_critic(l, d, state.reward - compute_dot(l->xi, d, PADDED));

    float advantage = compute_dot(w, psi + FEATURES, ACTIONS * FEATURES);
    FOR(k, ACTIONS) FOR(i, FEATURES) l->theta[k][i] += actor_lr * advantage * rho[k] * phi[i];
    FOR(i, ACTIONS * FEATURES) w[i] *= forgetting;
    float *previous = phi;
    phi = next, next = previous, length++;
  }
  return length;
}

static int compare_floats(const void *a, const void *b) {
  return *(float *)a > *(float *)b ? 1 : -1;
}

int main(int argc, char **argv) {
  if (argc != 6) return fputs("expected: runs episodes actor_lr critic_lr forgetting\n", stderr), 2;
  int runs = atoi(argv[1]), episodes = atoi(argv[2]);
  actor_lr = atof(argv[3]), critic_lr = atof(argv[4]), forgetting = atof(argv[5]);
  static Learner learner;
  for (unsigned seed; scanf("%u", &seed) == 1; fflush(stdout)) {
    float scores[runs];
    long steps = 0;
    clock_t start_time = clock();
    rng_state = seed;
    FOR(run, runs) {
      memset(&learner, 0, sizeof learner);
      if (RLS) FOR(i, WEIGHTS) learner.p[i][i] = .15f;
      float total = 0;
      FOR(e, episodes) {
        if (e == episodes - 10) total = 0;
        steps += run_episode(&learner, &total);
      }
      scores[run] = total / 10;
    }
    double seconds = (double)(clock() - start_time) / CLOCKS_PER_SEC;
    qsort(scores, runs, sizeof *scores, compare_floats);
    printf("%f %ld %f\n", seconds, steps, scores[runs / 2]);
  }
}
