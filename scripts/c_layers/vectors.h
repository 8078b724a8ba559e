// Vectors as wide as the processor's registers, and short forms for loops.
#include <omp.h>

#ifdef __AVX512F__
enum { LANES = 16, WIDE = 4 };  // floats in a register, and registers across a product
#else
enum { LANES = 8, WIDE = 2 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
#define AT(p) (*(vec *)(p))
#define SET(p, values) (AT(p) = (values))
#define FOR(i, n) for (long i = 0; i < (n); i++)
#define BY(i, n, step) for (long i = 0; i < (n); i += (step))
#define EACH(i, n) _Pragma("GCC unroll 36") FOR(i, n)
#define INLINE static inline __attribute__((always_inline))
#define UP(n, m) (((n) + (m) - 1) / (m) * (m))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// Maps are stored as float32 or as bfloat16. The arithmetic on them is always float32.
#ifdef BFLOAT16
#include <immintrin.h>
typedef unsigned short stored;
#define GET(p) ((vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(p)), 16))
#define PUT(p, values) _mm256_storeu_epi16(p, (__m256i)_mm512_cvtneps_pbh(values))
#else
typedef float stored;
#define GET AT
#define PUT SET
#endif
