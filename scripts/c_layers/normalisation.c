// Batch normalisation with the ReLU, sum or pooling that follows it, in fewer passes over memory.
// Maps are rows x C, where C is a multiple of LANES.
#include "vectors.h"

typedef int whole __attribute__((vector_size(4 * LANES), aligned(4)));
#define KEEP(values, mask) ((vec)((whole)(values) & (mask)))
#define RELU(values) KEEP(values, ~((values) <= 0))  // so that a NaN stays one
#define THREADS _Pragma("omp parallel for num_threads(threads) schedule(static)")
#define RUN 16  // rows that are summed in single precision

INLINE void add_up(double *sums, long C, long c, vec first, vec second) {
  double *own = sums + omp_get_thread_num() * 2 * C + c;
  FOR(i, LANES) own[i] += first[i], own[C + i] += second[i];
}

// sums is threads x 2 x C, and zero. It gains the sums of x and of its square.
void moments(stored *x, double *sums, long rows, long C, long threads) {
  THREADS BY(first, rows, RUN) BY(c, C, LANES) {
    vec sum = {0}, squares = {0};
    FOR(i, MIN(rows - first, RUN)) {
      stored *at = x + (first + i) * C + c;
      __builtin_prefetch(at + RUN * C);
      sum += GET(at), squares += GET(at) * GET(at);
    }
    add_up(sums, C, c, sum, squares);
  }
}

// y = relu(a x + b + skip), where skip may be null.
void activate(stored *x, float *a, float *b, stored *skip, stored *y, long rows, long C,
              long threads) {
  THREADS FOR(row, rows) BY(c, C, LANES) {
    long at = row * C + c;
    vec value = GET(x + at) * AT(a + c) + AT(b + c);
    if (skip) value += GET(skip + at);
    PUT(y + at, RELU(value));
  }
}

// g is dy where y is positive. sums gains the sums of g and of g (x - mean).
// Without a skip, y and g may be null: y follows from x, and `spread` finds g again.
void gate(stored *dy, stored *x, float *a, float *b, float *mean, stored *y, stored *g,
          double *sums, long rows, long C, long threads) {
  THREADS BY(first, rows, RUN) BY(c, C, LANES) {
    vec sum = {0}, products = {0};
    FOR(i, MIN(rows - first, RUN)) {
      long at = (first + i) * C + c, next = at + RUN * C;
      __builtin_prefetch(dy + next), __builtin_prefetch(x + next);
      if (y) __builtin_prefetch(y + next);
      vec passed = KEEP(GET(dy + at), (y ? GET(y + at) : GET(x + at) * AT(a + c) + AT(b + c)) > 0);
      sum += passed, products += passed * (GET(x + at) - AT(mean + c));
      if (g) PUT(g + at, passed);
    }
    add_up(sums, C, c, sum, products);
  }
}

// dx = a g + p x + q. If b is not null, g has yet to be gated.
void spread(stored *g, stored *x, float *a, float *b, float *p, float *q, stored *dx, long rows,
            long C, long threads) {
  THREADS FOR(row, rows) BY(c, C, LANES) {
    long at = row * C + c;
    vec passed = b ? KEEP(GET(g + at), GET(x + at) * AT(a + c) + AT(b + c) > 0) : GET(g + at);
    PUT(dx + at, AT(a + c) * passed + AT(p + c) * GET(x + at) + AT(q + c));
  }
}

// Pooling, 3 x 3 with stride 2, keeps the x with the largest a x. So it can be done first.
#define WINDOW(...) EACH(k, 9) { \
  long y = 2 * top - 1 + k / 3, z = 2 * left - 1 + k % 3; \
  long pixel = ((image * size + y) * size + z) * C + c; \
  if (y >= 0 && y < size && z >= 0 && z < size) { __VA_ARGS__; } }

void pick(stored *x, float *a, stored *picked, int *places, long N, long size, long C,
          long threads) {
  long out = (size + 1) / 2;
  THREADS FOR(image, N) FOR(top, out) FOR(left, out) BY(c, C, LANES) {
    vec best = (vec){0} - __builtin_inff();
    whole place = {0}, flip = (AT(a + c) < 0) << 31;
    WINDOW(
      vec value = (vec)((whole)GET(x + pixel) ^ flip);
      whole wins = value > best;
      best = (vec)(((whole)value & wins) | ((whole)best & ~wins));
      place = ((int)k & wins) | (place & ~wins))
    long at = ((image * out + top) * out + left) * C + c;
    PUT(picked + at, (vec)((whole)best ^ flip)), *(whole *)(places + at) = place;
  }
}

// As `spread`, for a g that belongs to the picked pixels.
void spread_picked(stored *g, int *places, stored *x, float *a, float *p, float *q, stored *dx,
                   long N, long size, long C, long threads) {
  long out = (size + 1) / 2;
  THREADS FOR(image, N) FOR(top, out) {
    FOR(i, MIN(size - 2 * top, 2) * size) BY(c, C, LANES) {
      long at = ((image * size + 2 * top) * size + i) * C + c;
      PUT(dx + at, AT(p + c) * GET(x + at) + AT(q + c));
    }
    FOR(left, out) BY(c, C, LANES) {
      long at = ((image * out + top) * out + left) * C + c;
      vec share = AT(a + c) * GET(g + at);
      whole place = *(whole *)(places + at);
      WINDOW(PUT(dx + pixel, GET(dx + pixel) + KEEP(share, place == (int)k)))
    }
  }
}
