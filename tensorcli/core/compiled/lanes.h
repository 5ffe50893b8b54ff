/* What differs between a CPU and a GPU. All the other C is the same for both.
 *
 * A kernel walks a span of values a tile at a time. It decodes the tile into doubles, which stay in the
 * nearest cache, and folds them into a record. On a CPU the span is a whole row, and the compiler makes
 * vector instructions of the loops over lanes. The number of lanes is fixed, so the order of every sum is the
 * same on any processor. On a GPU each thread is one lane with a record of its own, and takes every so-manyth
 * value. The host merges those records, so threads never wait for each other.
 */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

typedef struct {
    i64 first, count, stride;
} Span;

#ifdef __CUDACC_RTC__

#define LANES 1
#define TILE 8
#define FUNCTION static __device__ inline
#define SEPARATE static __device__
#define VECTORIZED
#define UNROLLED
#define POSITION(span, i) ((span).first + (i) * (span).stride)
#define ADD(counter, more) ((i64)atomicAdd((u64 *)(counter), (u64)(more)) + (more))
#define KERNEL(name, Job, Record, merge) \
    extern "C" __global__ void name( \
        Job job, const void *first, const void *second, void *out, Record *records, i64 threads, \
        i64 count) { \
        i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x; \
        if (thread >= threads) return; \
        Span span = {thread, (count - thread + threads - 1) / threads, threads}; \
        Record record = {0}; \
        name##_span(&job, first, second, out, span, &record); \
        records[thread] = record; \
    }

#else

#define LANES 16
#define TILE 1024
#define FUNCTION static inline __attribute__((always_inline))
#define SEPARATE static __attribute__((noinline))
#define VECTORIZED _Pragma("omp simd")
#define UNROLLED _Pragma("GCC unroll 4")
#define POSITION(span, i) ((span).first + (i))
#define ADD(counter, more) (*(counter) += (more))
#define KERNEL(name, Job, Record, merge) \
    void name( \
        const Job *shared, const void *first, const void *second, void *out, Record *records, i64 rows, \
        i64 length) { \
        const Job job = *shared; \
        for (i64 row = 0; row < rows; row++) { \
            Span span = {row * length, length, 1}; \
            Record record = {0}; \
            name##_span(&job, first, second, out, span, &record); \
            records[row] = record; \
        } \
    } \
    void name##_merge(Record *records, i64 count) { \
        for (i64 i = 1; i < count; i++) merge(records, records + i); \
    }

#endif

FUNCTION u64 bits_of(double value) {
    union {
        double value;
        u64 bits;
    } both;
    both.value = value;
    return both.bits;
}
FUNCTION double double_of(u64 bits) {
    union {
        double value;
        u64 bits;
    } both;
    both.bits = bits;
    return both.value;
}
FUNCTION u32 float_bits(float value) {
    union {
        float value;
        u32 bits;
    } both;
    both.value = value;
    return both.bits;
}
FUNCTION float float_of(u32 bits) {
    union {
        float value;
        u32 bits;
    } both;
    both.bits = bits;
    return both.value;
}

#define ALIGNED __attribute__((aligned(64)))
/* Every kernel takes the same parameters, whether or not it needs them. */
#define UNUSED __attribute__((unused))
#define SIGN (1ULL << 63)
#define INFINITE double_of(0x7FF0000000000000ULL)

#ifdef __CUDA_ARCH__
FUNCTION double magnitude(double value) { return fabs(value); }
/* CuPy compiles with -ftz=true, which makes a plain cast flush subnormals, but leaves inline PTX alone.
 * The sign is copied by hand, because CUDA does not promise to keep that of a NaN. */
FUNCTION double widened(u32 bits) {
    double value;
    asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(float_of(bits)));
    return double_of((bits_of(value) & ~SIGN) | (u64)(bits >> 31) << 63);
}
FUNCTION u32 narrowed(double value) {
    float rounded;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(rounded) : "d"(value));
    return (float_bits(rounded) & 0x7FFFFFFF) | (u32)(bits_of(value) >> 63) << 31;
}
#else
FUNCTION double magnitude(double value) { return __builtin_fabs(value); }
FUNCTION double widened(u32 bits) { return float_of(bits); }
FUNCTION u32 narrowed(double value) { return float_bits((float)value); }
#endif

FUNCTION int is_finite(double value) { return magnitude(value) < INFINITE; }
/* Both give `known` if `value` is NaN. */
FUNCTION double lesser(double value, double known) { return value < known ? value : known; }
FUNCTION double greater(double value, double known) { return value > known ? value : known; }
FUNCTION double plus(double value, double known) { return value + known; }

FUNCTION Span tile_of(Span span, i64 done) {
    Span tile = {POSITION(span, done), span.count - done < TILE ? span.count - done : TILE, span.stride};
    return tile;
}

#define EACH_TILE(tile, span) \
    for (i64 done = 0; done < (span).count && (tile = tile_of(span, done), 1); done += TILE)
#define EACH_VALUE(i, tile) for (i64 i = 0; i < (tile).count; i++)
/* These two go on past the end of a short tile, until every lane has had a value. */
#define EACH_SPARE(i, tile) for (i64 i = (tile).count; i % LANES; i++)
#define EACH_LANE(row, lane, tile) \
    for (i64 row = 0; row < (tile).count; row += LANES) VECTORIZED \
        for (int lane = 0; lane < LANES; lane++)

#define ACROSS_LANES(name, combine) \
    FUNCTION double name(const double *lanes) { \
        double rest[LANES]; \
        for (int lane = 0; lane < LANES; lane++) rest[lane] = lanes[lane]; \
        for (int lane = 0; lane < LANES / 2; lane++) \
            rest[lane] = combine(rest[lane + LANES / 2], rest[lane]); \
        for (int lane = 0; lane < LANES / 4; lane++) \
            rest[lane] = combine(rest[lane + LANES / 4], rest[lane]); \
        for (int lane = 1; lane < LANES / 4; lane++) rest[0] = combine(rest[lane], rest[0]); \
        return rest[0]; \
    }
ACROSS_LANES(sum_of, plus)
ACROSS_LANES(least_of, lesser)
ACROSS_LANES(greatest_of, greater)

FUNCTION void merge_tallies(Tally *into, const Tally *more) {
    if (more->count && (!into->count || more->first < into->first)) into->first = more->first;
    into->count += more->count;
}

/* Tallies the values of a tile for which `test`, an expression of `i`, holds. */
#define TALLY(tally, i, tile, test) \
    do { \
        i64 tallied = 0; \
        EACH_VALUE(i, tile) tallied += (test); \
        if (tallied && !(tally).count) \
            EACH_VALUE(i, tile) \
                if (test) { \
                    (tally).first = POSITION(tile, i); \
                    break; \
                } \
        (tally).count += tallied; \
    } while (0)
