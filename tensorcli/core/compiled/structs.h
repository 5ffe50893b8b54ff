/* What Python and the kernels pass each other. library.py reads these definitions, so keep to their form.
 * Every number takes eight bytes, which leaves no compiler room for padding. */

typedef long long i64;
typedef unsigned long long u64;

enum {
    BOOL,
    INT8,
    UINT8,
    INT16,
    UINT16,
    INT32,
    UINT32,
    INT64,
    UINT64,
    FLOAT8,
    FLOAT16,
    BFLOAT16,
    FLOAT32,
    FLOAT64
};

/* An element type. All after `size` is of floats, as core/floats.py describes them. */
typedef struct {
    i64 code, size;
    i64 mantissa_bits, bias, sign_bit, overflow_bits, nan_bits, has_infinity, has_one_nan;
    double least_normal, lowest, largest;
} Type;

/* How many values are of some kind, and the position of the first. */
typedef struct {
    i64 count, first;
} Tally;

typedef struct {
    Type type;
    /* A power of two by which the values are multiplied for the sums. */
    double scale;
} SummaryJob;

/* The mean of the finite values is `center + excess`, and `squares` sums their squared distances from it. */
typedef struct {
    i64 finite, zeros, posinf, neginf, unsigned_nan;
    Tally nonfinite;
    double low, high, total, center, excess, squares;
} Summary;

typedef struct {
    Type type;
    i64 has_missing, has_bounds;
    double low, high;
} BoundsJob;

/* A NaN is both below and above. A missing value counts only as missing. */
typedef struct {
    Tally nonfinite, below, above, missing;
} Bounds;

typedef struct {
    Type actual, expected;
    i64 equal_nan, judges_values;
    double rtol, atol;
    /* A pair also passes if its distance is below this. See `distances`, also for the next two. */
    u64 passing_distance;
    double step, reach;
    /* Only floats have attention masks. Two that differ pass, unless the comparison is exact. */
    i64 has_masks, is_exact;
    /* With a `row_length`, the `count` pairs are rows, whose sums lie `rows_offset` bytes into the output. */
    i64 count, row_length, rows_offset;
} CompareJob;

typedef struct {
    i64 fails, is_unequal, has_finite, has_nonzero;
    double largest;
} Screening;

/* `actual` and `expected` are the stored bits. */
typedef struct {
    double error;
    i64 position;
    u64 actual, expected;
} Offender;

/* With a for ACTUAL, e for EXPECTED and d for a - e, `ae` is the sum of a * e over the finite pairs. */
typedef struct {
    double aa, ee, ae, dd;
} RowSums;

/* A span that starts within a row leaves its part of that row in `head`, for the host to add. */
typedef struct {
    RowSums head;
    i64 head_row, has_tiny_row;
    i64 pairs, mismatches, unreachable, offenders, has_actual, has_expected;
    double aa, ee, ae, dd, de, d, max_abs, max_rel;
    u64 max_distance;
    Offender worst[5];
} Comparison;

typedef struct {
    Type type;
    /* Counting is what takes the time. With `in_pairs`, the table is square, and one count is of two values.
     */
    i64 edges, in_pairs;
    /* Unless `scale` is 0, a value has reached `(value - origin) * scale` edges, give or take `doubt`. Both
     * of these numbers are in fixed point. */
    i64 fraction_bits, doubt;
    double origin, scale;
} BinJob;

/* A key is in a bucket if it equals one of the prefixes once its last `shift` bits are dropped. */
typedef struct {
    Type type;
    i64 prefixes, shift, width;
} KeyJob;

typedef struct {
    Type source, target;
    i64 saturates;
} ConvertJob;

/* For rows of `length` values. Each is measured from its row's center, if centers are given. */
typedef struct {
    i64 length;
} SumJob;

typedef struct {
    double sum, squares;
} Sums;

typedef struct {
    i64 rows, length;
} ColumnJob;

/* For rows of `length` values. Each step's operand lies from its start on, with a number for each row or for
 * each column. The actions are numbered as in kernels/deferred_arithmetic.py. */
typedef struct {
    Type target;
    i64 length, steps;
    i64 actions[6], starts[6], is_by_column[6];
} ChainJob;
