// Vectors as wide as the processor's registers, and short forms for loops.
#include <omp.h>

#ifdef __AVX512F__
enum { LANES = 16, WIDE = 4 };  // floats in a register, and registers across a product
#else
enum { LANES = 8, WIDE = 2 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
#define AT(p) (*(vec *)(p))
#define FOR(i, n) for (long i = 0; i < (n); i++)
#define BY(i, n, step) for (long i = 0; i < (n); i += (step))
#define EACH(i, n) _Pragma("GCC unroll 36") FOR(i, n)
#define INLINE static inline __attribute__((always_inline))
#define UP(n, m) (((n) + (m) - 1) / (m) * (m))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
