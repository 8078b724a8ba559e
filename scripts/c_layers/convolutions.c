// Convolutions of square, channels-last maps, a cache-sized block at a time.
// Maps are N x size x size x C, and there are K outputs. convolutions.py checks the limits.
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

enum { P = LANES * WIDE };
const long panel = P;

#define GAP 16  // after a row or plane, so that its neighbours fall in other sets of the cache
#define MOST_CHANNELS 4096

// c (6 x P) = a (6 x depth) b (depth x P). Callers leave room for rows past their last.
INLINE void product(const float *a, long a_row, long a_step, const float *b, long b_step,
                    float *c, long c_row, long depth, int add) {
  vec sum[6][WIDE] = {0};
  EACH(i, 6) EACH(j, P / 16) __builtin_prefetch(c + i * c_row + 16 * j, 1);
  _Pragma("GCC unroll 4") FOR(t, depth) {
    EACH(i, 6) EACH(j, WIDE) sum[i][j] += a[i * a_row] * AT(b + LANES * j);
    a += a_step, b += b_step;
  }
  if (add) EACH(i, 6) EACH(j, WIDE) sum[i][j] += AT(c + i * c_row + LANES * j);
  EACH(i, 6) EACH(j, WIDE) AT(c + i * c_row + LANES * j) = sum[i][j];
}

enum { FILTERS, INPUTS, OUTPUTS };

static float *scratch(int use, long floats) {
  static __thread float *held[3];
  static __thread long size[3];
  if (size[use] < floats) {
    free(held[use]);
    held[use] = memset(aligned_alloc(64, UP(floats * 4, 64)), 0, floats * 4);
    size[use] = floats;
  }
  return held[use];
}

// 3 x 3 with stride 1: Winograd's F(4 x 4, 3 x 3), in the notation of Lavin and Gray.

static const float B_T[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
static const float G[6][6] = {
    {1 / 4.}, {-1 / 6., -1 / 6., -1 / 6.}, {-1 / 6., 1 / 6., -1 / 6.},
    {1 / 24., 1 / 12., 1 / 6.}, {1 / 24., -1 / 12., 1 / 6.}, {0, 0, 1}};
static const float A_T[6][6] = {
    {1, 1, 1, 1, 1}, {0, 1, -1, 2, -2}, {0, 1, 1, 4, 4}, {0, 1, -1, 8, -8, 1}};
static stored zeros[MOST_CHANNELS];
static __thread stored discarded[MOST_CHANNELS];

INLINE vec dot(const float basis[6][6], int transposed, int row, int terms, const vec *values) {
  vec sum = -(vec){0};
  EACH(k, terms) {
    float factor = transposed ? basis[k][row] : basis[row][k];
    if (factor != 0) sum += factor * values[k];  // settled at compile time, by unrolling
  }
  return sum;
}

// Changes the basis of an m x m tile along both axes. `from` and `to` are expressions in i and j.
#define CHANGE(basis, transposed, n, m, from, write, to) { \
  vec half[6][6]; \
  EACH(j, m) { \
    vec column[6]; \
    EACH(i, m) column[i] = from; \
    EACH(i, n) half[i][j] = dot(basis, transposed, i, m, column); \
  } \
  EACH(i, n) EACH(j, n) write(to, dot(basis, transposed, j, m, half[i])); }

INLINE void locate(stored *pixel[6][6], stored *maps, long tile, long size, long C, int margin,
                   stored *outside) {
  long across = (size + 3) / 4, image = tile / across / across;
  long top = tile / across % across * 4 - margin, left = tile % across * 4 - margin;
  FOR(i, 4 + 2 * margin) FOR(j, 4 + 2 * margin) {
    long y = top + i, x = left + j, inside = y >= 0 && y < size && x >= 0 && x < size;
    pixel[i][j] = inside ? maps + ((image * size + y) * size + x) * C : outside;
  }
}

static void input_tiles(stored *x, long first, long count, long size, long C, float *V,
                        long plane) {
  FOR(t, count) {
    stored *pixel[6][6];
    float *v = V + t * (C + GAP);
    locate(pixel, x, first + t, size, C, 1, zeros);
    BY(c, C, LANES) CHANGE(B_T, 0, 6, 6, GET(pixel[i][j] + c), SET, v + (i * 6 + j) * plane + c)
  }
}

static long tiles_per_block(long tiles, long C, long threads) {
  long most = C > 128 ? 132 : C > 64 || LANES == 8 ? 96 : 24;
  long blocks = UP((tiles + most - 1) / most, threads);
  return UP((tiles + blocks - 1) / blocks, 6);
}

// w is 3 x 3 x C x K.
void tiled(stored *x, float *w, stored *y, long N, long size, long C, long K, long threads) {
  long across = (size + 3) / 4, tiles = N * across * across, T = tiles_per_block(tiles, C, threads);
  long u_plane = C * K + GAP, v_plane = T * (C + GAP) + GAP, m_plane = T * (K + GAP) + GAP;
  float *U = scratch(FILTERS, 36 * u_plane);
#pragma omp parallel num_threads(threads)
  {
    float *V = scratch(INPUTS, 36 * v_plane), *M = scratch(OUTPUTS, 36 * m_plane);
#pragma omp for
    BY(k, K, P) FOR(c, C) BY(h, P, LANES)
      CHANGE(G, 0, 6, 3, AT(w + ((i * 3 + j) * C + c) * K + k + h),
             SET, U + (i * 6 + j) * u_plane + k * C + c * P + h)
#pragma omp for schedule(dynamic)
    BY(first, tiles, T) {
      long count = MIN(tiles - first, T);
      input_tiles(x, first, count, size, C, V, v_plane);
      FOR(e, 36) BY(k, K, P) BY(t, count, 6)
        product(V + e * v_plane + t * (C + GAP), C + GAP, 1, U + e * u_plane + k * C, P,
                M + e * m_plane + t * (K + GAP) + k, K + GAP, C, 0);
      FOR(t, count) {
        stored *pixel[6][6];
        float *m = M + t * (K + GAP);
        locate(pixel, y, first + t, size, K, 0, discarded);
        BY(k, K, LANES)
          CHANGE(A_T, 0, 4, 6, AT(m + (i * 6 + j) * m_plane + k), PUT, pixel[i][j] + k)
      }
    }
  }
}

// dw is threads x 3 x 3 x C x K, and zero. The caller sums over the threads.
void tiled_gradient(stored *x, stored *dy, float *dw, long N, long size, long C, long K,
                    long threads) {
  long across = (size + 3) / 4, tiles = N * across * across, T = tiles_per_block(tiles, C, threads);
  long rows = UP(C, 6), u_plane = rows * K + GAP;
  long v_plane = T * (C + GAP) + GAP, m_plane = T * (K + GAP) + GAP;
#pragma omp parallel num_threads(threads)
  {
    float *U = scratch(FILTERS, 36 * u_plane), *own = dw + omp_get_thread_num() * 9 * C * K;
    float *V = scratch(INPUTS, 36 * v_plane), *M = scratch(OUTPUTS, 36 * m_plane);
    int begun = 0;
#pragma omp for schedule(static) nowait  // a fixed order of sums, so that a seed repeats
    BY(first, tiles, T) {
      long count = MIN(tiles - first, T);
      input_tiles(x, first, count, size, C, V, v_plane);
      FOR(t, count) {
        stored *pixel[6][6];
        float *m = M + t * (K + GAP);
        locate(pixel, dy, first + t, size, K, 0, zeros);
        BY(k, K, LANES)
          CHANGE(A_T, 1, 6, 4, GET(pixel[i][j] + k), SET, m + (i * 6 + j) * m_plane + k)
      }
      FOR(e, 36) BY(k, K, P) BY(c, C, 6)
        product(V + e * v_plane + c, 1, C + GAP, M + e * m_plane + k, K + GAP,
                U + e * u_plane + k * rows + c * P, P, count, begun);
      begun = 1;
    }
    if (begun) BY(k, K, P) FOR(c, C) BY(h, P, LANES)
      CHANGE(G, 1, 3, 6, AT(U + (i * 6 + j) * u_plane + k * rows + c * P + h),
             SET, own + ((i * 3 + j) * C + c) * K + k + h)
  }
}

// r x r with stride 2, in float32 only: each patch is copied into a row, and the rest is a product.

static void patches(float *x, long first, long count, long size, long C, long r, float *V,
                    long row) {
  long out = (size + 1) / 2;
  FOR(t, count) {
    long at = first + t, image = at / out / out;
    long top = at / out % out * 2 - r / 2, left = at % out * 2 - r / 2;
    long from = left < 0 ? -left : 0, to = MIN(size - left, r);
    if (top < 0 || top + r > size || to - from < r) memset(V + t * row, 0, r * r * C * 4);
    FOR(i, r) if (top + i >= 0 && top + i < size)
      memcpy(V + t * row + (i * r + from) * C,
             x + ((image * size + top + i) * size + left + from) * C, (to - from) * C * 4);
  }
}

// w is K / P x r x r x C x P.
void strided(float *x, float *w, float *y, long N, long size, long C, long K, long r,
             long threads) {
  long out = (size + 1) / 2, all = N * out * out, T = 48, D = r * r * C, row = UP(D, 32) + GAP;
#pragma omp parallel for num_threads(threads) schedule(dynamic, 8)
  BY(first, all, T) {
    long count = MIN(all - first, T);
    float *V = scratch(INPUTS, T * row), *M = count < T ? scratch(OUTPUTS, T * K) : y + first * K;
    patches(x, first, count, size, C, r, V, row);
    BY(k, K, P) BY(t, count, 6)
      product(V + t * row, row, 1, w + k * D, P, M + t * K + k, K, D, 0);
    if (count < T) memcpy(y + first * K, M, count * K * 4);
  }
}

// dw is threads x K / P x (r r C, rounded up to sixes) x P, and zero.
void strided_gradient(float *x, float *dy, float *dw, long N, long size, long C, long K, long r,
                      long threads) {
  long out = (size + 1) / 2, all = N * out * out, T = 128, D = r * r * C, row = UP(D, 32) + GAP;
  long rows = UP(D, 6), part = 192;
#pragma omp parallel for num_threads(threads) schedule(static)
  BY(first, all, T) {
    long count = MIN(all - first, T);
    float *V = scratch(INPUTS, T * row), *M = scratch(OUTPUTS, T * (K + GAP));
    float *own = dw + omp_get_thread_num() * rows * K;
    patches(x, first, count, size, C, r, V, row);
    FOR(t, count) memcpy(M + t * (K + GAP), dy + (first + t) * K, K * 4);
    BY(start, D, part) BY(k, K, P) BY(d, MIN(D - start, part), 6)
      product(V + start + d, 1, row, M + k, K + GAP, own + k * rows + (start + d) * P, P,
              count, 1);
  }
}
