/* The folds of `diff`: a quick one that only proves that values pass, and one that takes every figure. */

#define KEPT 5
#define UNREACHABLE (~0ULL)
/* A pair's rank is its error if it is among the candidates for the worst, and otherwise this. */
#define UNRANKED (-1.0)
#define LOWEST_FLOAT16 (-65504.0)

FUNCTION int is_same(double a, double e, i64 equal_nan) {
    return (a == e) | ((a != a) & (e != e) & (equal_nan != 0));
}

/* Ranks the finite pairs that are beyond the tolerance. */
FUNCTION void
rank_by_tolerance(const CompareJob *job, const double *a, const double *e, Span tile, double *ranks) {
    const double rtol = job->rtol, atol = job->atol, huge = double_of((1023ULL + 200) << 52);
    if (job->actual.code != FLOAT64 && job->expected.code != FLOAT64) {
        EACH_VALUE(i, tile) {
            double error = magnitude(a[i] - e[i]);
            ranks[i] = error <= atol + rtol * magnitude(e[i]) ? UNRANKED : error;
        }
        return;
    }
    EACH_VALUE(i, tile) {
        /* A subnormal product may be rounded up, and a difference may overflow. Scaling avoids both. */
        double error = magnitude(a[i] - e[i]), size = magnitude(e[i]);
        double scale = ((size < 1e-290) & (error < 1e200)) ? huge : 1.0;
        scale = error < INFINITE ? scale : 0.25;
        ranks[i] =
            magnitude(a[i] * scale - e[i] * scale) <= atol * scale + rtol * (size * scale) ? UNRANKED : error;
    }
}

/* The lowest float16, bfloat16, float32 or float64; or -1e9, also as bfloat16 rounds it.
   `is_mask` in differences.py has the same rule. */
FUNCTION int is_usual_mask(double value) {
    u64 bits = bits_of(value);
    return (value == LOWEST_FLOAT16) | (bits == 0xC7EFE00000000000ULL) | (bits == 0xC7EFFFFFE0000000ULL) |
           (bits == 0xFFEFFFFFFFFFFFFFULL) | (value == -1e9) | (value == -998244352.0);
}
FUNCTION int is_mask(double a, double e) {
    return ((a == e) & (e <= -1e9)) | (is_usual_mask(a) & is_usual_mask(e));
}

/* As `load`, but also true if a value is low enough to be a mask. */
SEPARATE int
load_expected(const CompareJob *job, const void *__restrict__ data, Span tile, double *__restrict__ values) {
    Range range = decode(&job->expected, data, tile, values);
    return range.has_nonfinite || (job->has_masks && range.low <= LOWEST_FLOAT16);
}

/* Makes both values zero in the pairs that are masks or not finite. Marks those that fail, and counts all. */
SEPARATE i64 set_pairs_aside(
    const CompareJob *job, double *__restrict__ a, double *__restrict__ e, Span tile,
    double *__restrict__ ranks) {
    const i64 equal_nan = job->equal_nan, has_masks = job->has_masks, is_exact = job->is_exact;
    i64 count = 0;
    EACH_VALUE(i, tile) {
        int both_finite = is_finite(a[i]) & is_finite(e[i]), same = is_same(a[i], e[i], equal_nan);
        int counts = both_finite & !((has_masks != 0) & is_mask(a[i], e[i]));
        double error = both_finite ? magnitude(a[i] - e[i]) : INFINITE;
        ranks[i] = counts | same | (both_finite & !is_exact) ? UNRANKED : error;
        a[i] = counts ? a[i] : 0, e[i] = counts ? e[i] : 0;
        count += !counts;
    }
    return count;
}

FUNCTION i64 count_ranked(const double *ranks, Span tile) {
    i64 count = 0;
    EACH_VALUE(i, tile) count += ranks[i] > 0;
    return count;
}

FUNCTION int has_nonzero(const double *values, Span tile) {
    u64 bits = 0;
    EACH_VALUE(i, tile) bits |= bits_of(values[i]);
    return (bits & ~SIGN) != 0;
}

FUNCTION void merge_screenings(Screening *into, const Screening *more) {
    into->fails |= more->fails, into->is_unequal |= more->is_unequal;
    into->has_finite |= more->has_finite, into->has_nonzero |= more->has_nonzero;
    into->largest = greater(more->largest, into->largest);
}

FUNCTION int have_same_bytes(const CompareJob *job, const void *actual, const void *expected, Span tile) {
    const Type *type = &job->actual;
    u8 apart = 0;
    if (tile.stride != 1 || type->code != job->expected.code || type->code == FLOAT8) return 0;
    for (i64 i = tile.first * type->size; i < (tile.first + tile.count) * type->size; i++)
        apart |= ((const u8 *)actual)[i] ^ ((const u8 *)expected)[i];
    return !apart;
}

/* Stops at the first tile in which a value is beyond the tolerance. */
FUNCTION void screen_span(
    const CompareJob *job, const void *actual, const void *expected, void *out UNUSED, Span span,
    Screening *found) {
    double a[TILE] ALIGNED, e[TILE] ALIGNED, ranks[TILE] ALIGNED;
    Span tile;
    EACH_TILE(tile, span) {
        i64 set_aside = 0;
        double largest[LANES] = {0};
        if (found->has_nonzero && !found->is_unequal && job->equal_nan &&
            have_same_bytes(job, actual, expected, tile))
            continue;
        if (load(&job->actual, actual, tile, a) | load_expected(job, expected, tile, e)) {
            set_aside = set_pairs_aside(job, a, e, tile, ranks);
            found->fails = count_ranked(ranks, tile);
        }
        EACH_SPARE(i, tile) a[i] = e[i] = 0;
        EACH_LANE(row, lane, tile)
            largest[lane] = greater(largest[lane], magnitude(a[row + lane] - e[row + lane]));
        double error = greatest_of(largest);
        if (error > job->atol) {
            rank_by_tolerance(job, a, e, tile, ranks);
            found->fails |= count_ranked(ranks, tile);
        }
        found->largest = greater(error, found->largest), found->is_unequal |= found->fails || error > 0;
        found->has_finite |= set_aside < tile.count;
        found->has_nonzero = found->has_nonzero || has_nonzero(a, tile);
        if (found->fails) return;
    }
}
KERNEL(screen, CompareJob, Screening, merge_screenings)

/* Where a value lies among those of a type narrower than double, which are 2^(53 - mantissa bits) apart.
 * A value that lies between two of them never gets the place of either. */
FUNCTION i64 place_of(double value, double least_normal, int may_be_finer) {
    double size = magnitude(value), lifted = size + least_normal, back = lifted - least_normal;
    u64 subnormal = 2 * bits_of(lifted) + (may_be_finer ? (size > back) - (size < back) : 0);
    u64 place =
        (size < least_normal ? subnormal : 2 * bits_of(size) + (1ULL << 53)) - 2 * bits_of(least_normal);
    return value < 0 ? 0 - place : place;
}

FUNCTION u64 apart(i64 first, i64 second) {
    return first > second ? (u64)first - second : (u64)second - first;
}
FUNCTION i64 double_place(double value) {
    i64 size = (i64)(bits_of(value) & ~SIGN);
    return value < 0 ? -size : size;
}

/* How far EXPECTED is from ACTUAL in steps of ACTUAL's type, as a number that rises with the steps:
 * - where values are a `step` apart, the bits of the double that counts them;
 * - for float64, the count itself;
 * - for other floats, a difference of places. No count leads to a magnitude above `reach`. */
FUNCTION void distances(const CompareJob *job, const double *a, const double *e, Span tile, u64 *found) {
    const double step = job->step, reach = job->reach, least_normal = job->actual.least_normal;
    if (step) {
        EACH_VALUE(i, tile) {
            double steps = magnitude(a[i] - e[i]) / step;
            found[i] = steps < INFINITE ? bits_of(steps) : UNREACHABLE;
        }
    } else if (job->actual.code == FLOAT64) {
        EACH_VALUE(i, tile) found[i] = apart(double_place(a[i]), double_place(e[i]));
    } else if (job->actual.code == job->expected.code && job->actual.code != FLOAT8) {
        EACH_VALUE(i, tile)
            found[i] = apart(place_of(a[i], least_normal, 0), place_of(e[i], least_normal, 0));
    } else {
        EACH_VALUE(i, tile) {
            u64 distance = apart(place_of(a[i], least_normal, 0), place_of(e[i], least_normal, 1));
            found[i] = magnitude(e[i]) > reach ? UNREACHABLE : distance;
        }
    }
}

/* Applies the rule for each value, and takes the figures that go with it. */
SEPARATE void judge_tile(
    const CompareJob *job, const double *__restrict__ a, const double *__restrict__ e, Span tile,
    double *__restrict__ ranks, Comparison *found) {
    u64 steps[TILE] ALIGNED, most = found->max_distance + 1, passing = job->passing_distance;
    i64 unreachable = 0;
    double ratios[LANES] = {0};
    rank_by_tolerance(job, a, e, tile, ranks);
    distances(job, a, e, tile, steps);
    EACH_VALUE(i, tile) {
        /* One more than the unreachable is zero. */
        most = steps[i] + 1 > most ? steps[i] + 1 : most, unreachable += steps[i] == UNREACHABLE;
    }
    if (passing)
        EACH_VALUE(i, tile) ranks[i] = steps[i] < passing ? UNRANKED : ranks[i];
    EACH_LANE(row, lane, tile)
        ratios[lane] = greater(magnitude((a[row + lane] - e[row + lane]) / e[row + lane]), ratios[lane]);
    found->max_distance = most - 1, found->unreachable += unreachable;
    found->max_rel = greater(greatest_of(ratios), found->max_rel);
}

/* Adds to the sums, and gives the largest error. The tile's own sums are left in `own`. */
FUNCTION double sum_tile(const double *a, const double *e, Span tile, Comparison *found, RowSums *own) {
    double aa[LANES] = {0}, ee[LANES] = {0}, ae[LANES] = {0}, dd[LANES] = {0}, de[LANES] = {0},
           d[LANES] = {0};
    double largest[LANES] = {0};
    EACH_LANE(row, lane, tile) {
        double actual = a[row + lane], expected = e[row + lane], error = actual - expected;
        aa[lane] += actual * actual, ee[lane] += expected * expected, ae[lane] += actual * expected;
        dd[lane] += error * error, de[lane] += error * expected, d[lane] += error;
        largest[lane] = greater(largest[lane], magnitude(error));
    }
    own->aa = sum_of(aa), own->ee = sum_of(ee), own->ae = sum_of(ae), own->dd = sum_of(dd);
    found->aa += own->aa, found->ee += own->ee, found->ae += own->ae;
    found->dd += own->dd, found->de += sum_of(de), found->d += sum_of(d);
    found->has_actual = found->has_actual || has_nonzero(a, tile);
    found->has_expected = found->has_expected || has_nonzero(e, tile);
    return greatest_of(largest);
}

FUNCTION RowSums sum_part(const double *a, const double *e, Span part) {
    double aa[LANES] = {0}, ee[LANES] = {0}, ae[LANES] = {0}, dd[LANES] = {0};
    Span body = {0, part.count - part.count % LANES, 1};
    EACH_LANE(at, lane, body) {
        double actual = a[at + lane], expected = e[at + lane], error = actual - expected;
        aa[lane] += actual * actual, ee[lane] += expected * expected;
        ae[lane] += actual * expected, dd[lane] += error * error;
    }
    RowSums sums = {sum_of(aa), sum_of(ee), sum_of(ae), sum_of(dd)};
    for (i64 i = body.count; i < part.count; i++) {
        sums.aa += a[i] * a[i], sums.ee += e[i] * e[i];
        sums.ae += a[i] * e[i], sums.dd += (a[i] - e[i]) * (a[i] - e[i]);
    }
    return sums;
}

/* Adds a tile of an unbroken span to the rows that it crosses. */
SEPARATE void sum_rows(
    const CompareJob *job, const double *a, const double *e, Span tile, const RowSums *of_tile, void *out,
    Comparison *found) {
    RowSums *rows = (RowSums *)((u8 *)out + job->rows_offset), none = {0};
    i64 row = tile.first / job->row_length, into = tile.first % job->row_length;
    for (i64 done = 0; done < tile.count; row++, into = 0) {
        Span part = {0, job->row_length - into, 1};
        if (part.count > tile.count - done) part.count = tile.count - done;
        RowSums sums = part.count == tile.count ? *of_tile : sum_part(a + done, e + done, part);
        RowSums *total = row == found->head_row ? &found->head : rows + row;
        if (!into) *total = none;
        total->aa += sums.aa, total->ee += sums.ee, total->ae += sums.ae, total->dd += sums.dd;
        /* Squares this small may have underflowed. */
        if (sums.aa + sums.ee < 1e-250)
            found->has_tiny_row |= has_nonzero(a + done, part) | has_nonzero(e + done, part);
        done += part.count;
    }
}

/* Neighbouring values in place of every so-manyth, so that few threads share a row. A CPU's span stays. */
FUNCTION Span unbroken(Span span, i64 count) {
    i64 share = (count + span.stride - 1) / span.stride, first = span.first * share;
    Span run = {first, count - first < share ? count - first : share, 1};
    return run;
}

/* A tile ends where a long row does, so that its sums serve for that row too. */
FUNCTION Span tile_within_row(Span span, i64 done, i64 row_length) {
    Span tile = tile_of(span, done);
    i64 rest = row_length < TILE / 4 ? TILE : row_length - tile.first % row_length;
    tile.count = rest < tile.count ? rest : tile.count;
    return tile;
}

FUNCTION int is_worse(const Offender *first, const Offender *second) {
    return first->error > second->error ||
           (first->error == second->error && first->position < second->position);
}

FUNCTION void keep_if_worst(Comparison *found, Offender offender) {
    i64 at = found->offenders;
    if (at < KEPT) found->offenders++;
    for (; at && is_worse(&offender, &found->worst[at - 1]); at--)
        if (at < KEPT) found->worst[at] = found->worst[at - 1];
    if (at < KEPT) found->worst[at] = offender;
}

SEPARATE void keep_worst(
    const CompareJob *job, const void *actual, const void *expected, Span tile, double *ranks,
    Comparison *found) {
    double tops[LANES] = {0};
    EACH_SPARE(i, tile) ranks[i] = UNRANKED;
    EACH_LANE(row, lane, tile) tops[lane] = greater(tops[lane], ranks[row + lane]);
    if (greatest_of(tops) <= found->worst[KEPT - 1].error) return;
    /* Every lane has a rank of at least this, which spares the work where errors keep rising. */
    double least = LANES >= KEPT ? least_of(tops) : 0;
    EACH_VALUE(i, tile) {
        if (ranks[i] < least || ranks[i] <= found->worst[KEPT - 1].error) continue;
        i64 at = POSITION(tile, i);
        Offender offender = {
            ranks[i], at, stored_bits(&job->actual, actual, at), stored_bits(&job->expected, expected, at)};
        keep_if_worst(found, offender);
    }
}

FUNCTION void merge_comparisons(Comparison *into, const Comparison *more) {
    into->pairs += more->pairs, into->mismatches += more->mismatches, into->unreachable += more->unreachable;
    into->has_tiny_row |= more->has_tiny_row;
    into->has_actual |= more->has_actual, into->has_expected |= more->has_expected;
    into->aa += more->aa, into->ee += more->ee, into->ae += more->ae;
    into->dd += more->dd, into->de += more->de, into->d += more->d;
    into->max_abs = greater(more->max_abs, into->max_abs),
    into->max_rel = greater(more->max_rel, into->max_rel);
    if (more->max_distance > into->max_distance) into->max_distance = more->max_distance;
    for (i64 i = 0; i < more->offenders; i++) keep_if_worst(into, more->worst[i]);
}

/* `out` gets a byte for each pair, which is 1 if it fails. With no rule for each value, only NaN and
 * infinities fail, but every pair that differs is a candidate for the worst. */
FUNCTION void compare_span(
    const CompareJob *job, const void *actual, const void *expected, void *out, Span span,
    Comparison *found) {
    double a[TILE] ALIGNED, e[TILE] ALIGNED;
    double ranks[TILE] ALIGNED, nonfinite_ranks[TILE];
    u8 *__restrict__ failing = (u8 *)out;
    Span tile;
    if (job->row_length) {
        span = unbroken(span, job->count);
        found->head_row = span.count > 0 && span.first % job->row_length ? span.first / job->row_length : -1;
    }
    for (i64 done = 0; done < span.count; done += tile.count) {
        i64 set_aside = 0;
        RowSums sums;
        tile = tile_within_row(span, done, job->row_length);
        if (load(&job->actual, actual, tile, a) | load_expected(job, expected, tile, e))
            set_aside = set_pairs_aside(job, a, e, tile, nonfinite_ranks);
        EACH_SPARE(i, tile) a[i] = e[i] = 0;
        double largest = sum_tile(a, e, tile, found, &sums);
        if (job->row_length) sum_rows(job, a, e, tile, &sums, out, found);
        found->pairs += tile.count - set_aside, found->max_abs = greater(largest, found->max_abs);
        int is_judged = job->judges_values && largest > 0, may_fail = is_judged || set_aside;
        if (is_judged) judge_tile(job, a, e, tile, ranks, found);
        if (set_aside)
            EACH_VALUE(i, tile)
                ranks[i] = is_judged ? greater(ranks[i], nonfinite_ranks[i]) : nonfinite_ranks[i];
        i64 mismatches = may_fail ? count_ranked(ranks, tile) : 0;
        if (mismatches && mismatches < tile.count)
            EACH_VALUE(i, tile) failing[POSITION(tile, i)] = ranks[i] > 0;
        else
            EACH_VALUE(i, tile) failing[POSITION(tile, i)] = mismatches > 0;
        found->mismatches += mismatches;
        if (mismatches && (set_aside || largest > found->worst[KEPT - 1].error)) {
            keep_worst(job, actual, expected, tile, ranks, found);
        } else if (!job->judges_values && largest > found->worst[0].error) {
            EACH_VALUE(i, tile) ranks[i] = magnitude(a[i] - e[i]) == largest ? largest : UNRANKED;
            keep_worst(job, actual, expected, tile, ranks, found);
        }
    }
}
KERNEL(compare, CompareJob, Comparison, merge_comparisons)
