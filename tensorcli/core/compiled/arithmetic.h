/* Arithmetic in doubles on rows of float32, for which NumPy would make a wide copy at each step. */

FUNCTION double float32_at(const void *data, i64 position) { return widened(((const u32 *)data)[position]); }

FUNCTION void merge_sums(Sums *into, const Sums *more) {
    into->sum += more->sum, into->squares += more->squares;
}

FUNCTION void
sum_span(const SumJob *job, const void *data, const void *centers, void *out UNUSED, Span span, Sums *found) {
    double center = centers ? ((const double *)centers)[span.first / job->length] : 0;
    double sum[LANES] = {0}, squares[LANES] = {0};
    Span whole = {span.first, span.count - span.count % LANES, span.stride};
    EACH_LANE(row, lane, whole) {
        double offset = float32_at(data, POSITION(span, row + lane)) - center;
        sum[lane] += offset, squares[lane] += offset * offset;
    }
    found->sum = sum_of(sum), found->squares = sum_of(squares);
    for (i64 i = whole.count; i < span.count; i++) {
        double offset = float32_at(data, POSITION(span, i)) - center;
        found->sum += offset, found->squares += offset * offset;
    }
}
KERNEL(sum, SumJob, Sums, merge_sums)

/* Adds the rows in turn. Which of two NaNs a sum gives is the compiler's choice, so they all become one. */
FUNCTION void sum_columns_span(
    const ColumnJob *job, const void *data, const void *second UNUSED, void *out, Span span,
    Tally *record UNUSED) {
    double sums[TILE] ALIGNED;
    const i64 rows = job->rows, length = job->length;
    Span tile, columns = {span.first, (length - span.first + span.stride - 1) / span.stride, span.stride};
    EACH_TILE(tile, columns) {
        EACH_VALUE(i, tile) sums[i] = 0;
        for (i64 row = 0; row < rows; row++)
            EACH_VALUE(i, tile) sums[i] += float32_at(data, row * length + POSITION(tile, i));
        EACH_VALUE(i, tile)
            ((double *)out)[POSITION(tile, i)] = sums[i] == sums[i] ? sums[i] : widened(0x7FC00000);
    }
}
KERNEL(sum_columns, ColumnJob, Tally, merge_tallies)

#define APPLY(action, operand) \
    switch (action) { \
    case 0: EACH_VALUE(i, tile) values[i] += (operand); break; \
    case 1: EACH_VALUE(i, tile) values[i] -= (operand); break; \
    case 2: EACH_VALUE(i, tile) values[i] *= (operand); break; \
    default: EACH_VALUE(i, tile) values[i] /= (operand); \
    }

/* Takes each value through the steps and stores it. Counts the results beyond the target's finite range. */
FUNCTION void
chain_span(const ChainJob *job, const void *data, const void *operands, void *out, Span span, Tally *beyond) {
    double values[TILE] ALIGNED;
    const double lowest = job->target.lowest, largest = job->target.largest;
    Span tile;
    EACH_TILE(tile, span) {
        EACH_VALUE(i, tile) values[i] = float32_at(data, POSITION(tile, i));
        i64 row = tile.first / job->length, column = tile.first % job->length;
        for (i64 step = 0; step < job->steps; step++) {
            const double *own = (const double *)operands + job->starts[step];
            if (job->is_by_column[step]) {
                APPLY(job->actions[step], own[column + i * tile.stride])
            } else {
                const double operand = own[row];
                APPLY(job->actions[step], operand)
            }
        }
        TALLY(*beyond, i, tile, (values[i] < lowest) | (values[i] > largest));
        store(&job->target, out, tile, values);
    }
}
KERNEL(chain, ChainJob, Tally, merge_tallies)
