/* The folds of `inspect --stats` and of `check`. */

FUNCTION int is_missing(double value) { return (i64)bits_of(value) > (i64)bits_of(INFINITE); }

FUNCTION void merge_summaries(Summary *into, const Summary *more) {
    if (more->finite && !into->finite) {
        into->low = more->low, into->high = more->high;
        into->center = more->center, into->excess = more->excess, into->squares = more->squares;
    } else if (more->finite) {
        double share = (double)more->finite / (double)(into->finite + more->finite);
        double apart = (more->center - into->center) + (more->excess - into->excess);
        into->low = lesser(more->low, into->low), into->high = greater(more->high, into->high);
        into->excess += apart * share;
        into->squares += more->squares + apart * apart * share * (double)into->finite;
    }
    into->total += more->total, into->finite += more->finite, into->zeros += more->zeros;
    into->posinf += more->posinf, into->neginf += more->neginf, into->unsigned_nan += more->unsigned_nan;
    merge_tallies(&into->nonfinite, &more->nonfinite);
}

/* Counts the values that are not finite, and puts the first finite one in their place. Gives the new range.
 */
SEPARATE Range set_nonfinite_aside(double *values, Span tile, Summary *found) {
    double filled[TILE] ALIGNED;
    i64 posinf = 0, neginf = 0, unsigned_nan = 0, first = 0;
    TALLY(found->nonfinite, i, tile, !is_finite(values[i]));
    while (first < tile.count - 1 && !is_finite(values[first])) first++;
    double filler = values[first];
    EACH_VALUE(i, tile) {
        double value = values[i];
        posinf += value == INFINITE, neginf += value == -INFINITE, unsigned_nan += is_missing(value);
        filled[i] = is_finite(value) ? value : filler;
    }
    found->posinf = posinf, found->neginf = neginf, found->unsigned_nan = unsigned_nan;
    Type doubles = {0};
    doubles.code = FLOAT64;
    Span all = {0, tile.count, 1};
    Range range = load_with_range(&doubles, filled, all, values);
    if (filler == 0) range.zeros -= (int)found->nonfinite.count;
    return range;
}

/* Sums are measured from the tile's first value. So a large mean costs the spread no digits, and copies of
 * that value, which fill the gaps, add nothing. */
FUNCTION void measure_tile(double *values, Span tile, Summary *found) {
    double center = values[0], sum[LANES] = {0}, squares[LANES] = {0};
    EACH_SPARE(i, tile) values[i] = center;
    EACH_LANE(row, lane, tile) {
        double offset = values[row + lane] - center;
        sum[lane] += offset, squares[lane] += offset * offset;
    }
    double offsets = sum_of(sum), count = (double)found->finite;
    found->center = center, found->excess = offsets / count, found->total = center * count + offsets;
    found->squares = sum_of(squares) - offsets * found->excess;
}

FUNCTION void summarize_span(
    const SummaryJob *job, const void *data, const void *second UNUSED, void *out UNUSED, Span span,
    Summary *summary) {
    double values[TILE] ALIGNED;
    Span tile;
    EACH_TILE(tile, span) {
        Summary found = {0};
        Range range = load_with_range(&job->type, data, tile, values);
        if (range.has_nonfinite) range = set_nonfinite_aside(values, tile, &found);
        if (job->scale != 1)
            EACH_VALUE(i, tile) values[i] *= job->scale;
        found.low = range.low, found.high = range.high, found.zeros = range.zeros;
        found.finite = tile.count - found.nonfinite.count;
        if (found.finite) measure_tile(values, tile, &found);
        merge_summaries(summary, &found);
    }
}
KERNEL(summarize, SummaryJob, Summary, merge_summaries)

FUNCTION void merge_bounds(Bounds *into, const Bounds *more) {
    merge_tallies(&into->nonfinite, &more->nonfinite), merge_tallies(&into->missing, &more->missing);
    merge_tallies(&into->below, &more->below), merge_tallies(&into->above, &more->above);
}

FUNCTION void check_span(
    const BoundsJob *job, const void *data, const void *second UNUSED, void *out UNUSED, Span span,
    Bounds *found) {
    double values[TILE] ALIGNED;
    Span tile;
    EACH_TILE(tile, span) {
        Range range = load_with_range(&job->type, data, tile, values);
        int skips = range.has_nonfinite && job->has_missing;
        if (skips) TALLY(found->missing, i, tile, is_missing(values[i]));
        if (range.has_nonfinite)
            TALLY(found->nonfinite, i, tile, !(is_finite(values[i]) | (skips & is_missing(values[i]))));
        if (!job->has_bounds) continue;
        if (range.has_nonfinite || range.low < job->low)
            TALLY(found->below, i, tile, !((values[i] >= job->low) | (skips & is_missing(values[i]))));
        if (range.has_nonfinite || range.high > job->high)
            TALLY(found->above, i, tile, !((values[i] <= job->high) | (skips & is_missing(values[i]))));
    }
}
KERNEL(check, BoundsJob, Bounds, merge_bounds)
