/* The kernels that count values into a table: the bins of a histogram, and the passes of exact quantiles. */

/* How many of the edges each value has reached. Comparing with every edge is quickest where they are few.
 * Otherwise it is a binary search, which takes each step for all the values to keep the processor busy. */
FUNCTION void search_edges(const double *edges, int count, const double *values, int *bins, i64 length) {
    for (i64 i = 0; i < length; i++) bins[i] = 0;
    if (count <= 32) {
        for (int at = 0; at < count; at++)
            for (i64 i = 0; i < length; i++) bins[i] += !(values[i] < edges[at]);
        return;
    }
    for (; count > 1; count -= count / 2)
        for (i64 i = 0; i < length; i++) bins[i] += -!(values[i] < edges[bins[i] + count / 2]) & count / 2;
    for (i64 i = 0; i < length; i++) bins[i] += !(values[i] < edges[bins[i]]);
}

/* Where edges are even, arithmetic gives the bin of all but the values that lie on an edge, or nearly. */
FUNCTION void guess_bins(const BinJob *job, const double *edges, const double *values, int *bins, Span tile) {
    const int fraction_bits = (int)job->fraction_bits, doubt = (int)job->doubt,
              half = 1 << (fraction_bits - 1);
    const double origin = job->origin, scale = job->scale, top = (double)(2 * job->edges + 1) * half;
    int marks = 0;
    EACH_VALUE(i, tile) {
        int guess = (int)greater(lesser((values[i] - origin) * scale, top), half);
        int bin = (guess - doubt) >> fraction_bits;
        bins[i] = bin | (bin - ((guess + doubt) >> fraction_bits));
        marks |= bins[i];
    }
    if (marks < 0)
        EACH_VALUE(i, tile)
            if (bins[i] < 0) search_edges(edges, (int)job->edges, values + i, bins + i, 1);
}

/* Counts the values by how many edges they have reached. NaN has reached all. */
FUNCTION void
bin_span(const BinJob *job, const void *data, const void *edges, void *out, Span span, Tally *record UNUSED) {
    double values[TILE] ALIGNED;
    int bins[TILE] ALIGNED, last = (int)job->edges;
    Span tile;
    EACH_TILE(tile, span) {
        i64 count = tile.count;
        load(&job->type, data, tile, values);
        if (job->scale) guess_bins(job, (const double *)edges, values, bins, tile);
        else search_edges((const double *)edges, last, values, bins, count);
        if (job->in_pairs) {
            if (count % 2) bins[count++] = last;
            count /= 2;
            VECTORIZED for (i64 i = 0; i < count; i++)
                bins[i] = bins[i] * (last + 1) + bins[count + i];
        }
        UNROLLED for (i64 i = 0; i < count; i++)
            ADD((i64 *)out + bins[i], 1);
    }
}
KERNEL(bin, BinJob, Tally, merge_tallies)

#define INTEGER_KEYS(Stored, expression) \
    EACH_VALUE(i, tile) { \
        Stored stored = ((const Stored *)data)[POSITION(tile, i)]; \
        keys[i] = (i64)(expression); \
    } \
    return 0
#define FLOAT_KEYS(Stored, Wide) \
    { \
        const Wide nan_key = (Wide)((u64)type->sign_bit - 1), \
                   last = (Wide)(type->overflow_bits - !type->has_infinity); \
        Wide nans = 0; \
        EACH_VALUE(i, tile) { \
            Wide stored = ((const Stored *)data)[POSITION(tile, i)], size = stored & nan_key; \
            keys[i] = size > last ? nan_key : stored < 0 ? -size : size; \
            nans += size > last; \
        } \
        return nans; \
    }

/* The keys of kernels/sort_keys.py, which rise with the values. Gives how many are of NaN. */
SEPARATE i64 load_keys(const Type *type, const void *__restrict__ data, Span tile, i64 *__restrict__ keys) {
    switch (type->code) {
    case INT8: INTEGER_KEYS(signed char, stored);
    case BOOL:
    case UINT8: INTEGER_KEYS(u8, stored);
    case INT16: INTEGER_KEYS(short, stored);
    case UINT16: INTEGER_KEYS(u16, stored);
    case INT32: INTEGER_KEYS(int, stored);
    case UINT32: INTEGER_KEYS(u32, stored);
    case INT64: INTEGER_KEYS(i64, stored);
    /* Moved down by 2^63, so that they rise as signed numbers too. */
    case UINT64: INTEGER_KEYS(u64, stored ^ SIGN);
    case FLOAT8: FLOAT_KEYS(signed char, int)
    case FLOAT16:
    case BFLOAT16: FLOAT_KEYS(short, int)
    case FLOAT32: FLOAT_KEYS(int, int)
    default: FLOAT_KEYS(i64, i64)
    }
}

/* Counts the keys by the `width` bits that come before their last `shift`, and after those the NaNs. */
FUNCTION void count_leading_span(
    const KeyJob *job, const void *data, const void *second UNUSED, void *out, Span span,
    Tally *record UNUSED) {
    i64 keys[TILE] ALIGNED;
    const i64 shift = job->shift, mask = (1LL << job->width) - 1;
    Span tile;
    EACH_TILE(tile, span) {
        i64 nans = load_keys(&job->type, data, tile, keys);
        if (nans) ADD((i64 *)out + mask + 1, nans);
        EACH_VALUE(i, tile) keys[i] = (i64)((u64)keys[i] >> shift) & mask;
        UNROLLED EACH_VALUE(i, tile)
            ADD((i64 *)out + keys[i], 1);
    }
}
KERNEL(count_leading, KeyJob, Tally, merge_tallies)

/* The last of the ascending prefixes that is not above `head`, or else the first. */
FUNCTION i64 nearest_prefix(const i64 *prefixes, i64 count, i64 head) {
    i64 at = 0;
    for (; count > 1; count -= count / 2) at += head < prefixes[at + count / 2] ? 0 : count / 2;
    return at;
}

/* After the prefixes come so many bytes. One is set if a prefix ends in its number, which turns most keys
 * away. */
#define FILTER 4096

/* For the keys in the buckets. With a `width`, `out` counts each bucket's keys by their next bits. Without,
 * it gets the number of the keys and then the keys themselves, in no order. */
FUNCTION void search_buckets_span(
    const KeyJob *job, const void *data, const void *buckets, void *out, Span span, Tally *record UNUSED) {
    i64 keys[TILE] ALIGNED, *found = (i64 *)out;
    int endings[TILE] ALIGNED;
    const i64 *prefixes = (const i64 *)buckets, shift = job->shift, width = job->width;
    const u8 *filter = (const u8 *)(prefixes + job->prefixes);
    Span tile;
    EACH_TILE(tile, span) {
        load_keys(&job->type, data, tile, keys);
        EACH_VALUE(i, tile) endings[i] = (int)(keys[i] >> shift & (FILTER - 1));
        UNROLLED EACH_VALUE(i, tile) {
            if (!filter[endings[i]]) continue;
            i64 head = keys[i] >> shift, bucket = nearest_prefix(prefixes, job->prefixes, head);
            if (prefixes[bucket] != head) continue;
            if (width)
                ADD(found + (bucket << width | (keys[i] >> (shift - width) & ((1LL << width) - 1))), 1);
            else found[ADD(found, 1)] = keys[i];
        }
    }
}
KERNEL(search_buckets, KeyJob, Tally, merge_tallies)
