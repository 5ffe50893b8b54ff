/* Decoding stored numbers into doubles, which hold them exactly, and rounding doubles to other floats. */

/* Of a float of up to 16 bits, the float32 with the same value. No step meets a subnormal, which is slow on
 * some processors and flushed on others. */
FUNCTION u32
small_to_float32(u32 bits, u32 mantissa_bits, u32 bias, u32 sign_bit, u32 first_special, u32 infinity) {
    u32 size = bits & (sign_bit - 1), least_normal = (128 - bias) << 23;
    u32 moved = (size << (23 - mantissa_bits)) + least_normal;
    u32 subnormal = float_bits(float_of(moved) - float_of(least_normal));
    u32 finite = size >> mantissa_bits ? moved - (1 << 23) : subnormal;
    u32 special = size == infinity ? 0x7F800000 : 0x7FC00000;
    return (size < first_special ? finite : special) | (bits & sign_bit ? 0x80000000 : 0);
}

FUNCTION u32 byte_to_float32(u32 bits, const Type *type) {
    u32 infinity = type->has_infinity ? (u32)type->overflow_bits : 256;
    u32 usual = small_to_float32(
        bits, type->mantissa_bits, type->bias, type->sign_bit, type->overflow_bits, infinity);
    return bits == (u32)type->nan_bits ? 0x7FC00000 : usual;
}

FUNCTION u32 power_to_float32(u32 bits) { return bits == 255 ? 0x7FC00000 : bits ? bits << 23 : 1 << 22; }

/* The extremes of a tile mean something only if all its values are finite. */
typedef struct {
    double low, high;
    int zeros, has_nonfinite;
} Range;

#define DECODE_INTEGERS(Stored, least, most, expression) \
    { \
        Stored low = (most), high = (least); \
        u16 zeros = 0; \
        EACH_VALUE(i, tile) { \
            Stored stored = ((const Stored *)data)[POSITION(tile, i)]; \
            stored = (expression); \
            low = stored < low ? stored : low, high = stored > high ? stored : high, zeros += !stored; \
            values[i] = (double)stored; \
        } \
        Range range = {(double)low, (double)high, zeros, 0}; \
        return range; \
    }

/* The bits of floats rise with their magnitudes, and integers are quicker to compare. As unsigned numbers the
 * greatest bits are of the lowest negative value, and as signed ones of the highest positive value. */
#define DECODE_FLOATS(Stored, Unsigned, Signed, to_double, expression) \
    { \
        Unsigned least = ~(Unsigned)0, most = 0, zeros = 0; \
        Signed most_signed = -1; \
        EACH_VALUE(i, tile) { \
            Unsigned stored = ((const Stored *)data)[POSITION(tile, i)], bits = (expression); \
            least = bits < least ? bits : least, most = bits > most ? bits : most, zeros += !(bits << 1); \
            most_signed = (Signed)bits > most_signed ? (Signed)bits : most_signed; \
            values[i] = to_double(bits); \
        } \
        Unsigned low = (Signed)most < 0 ? most : least, \
                 high = most_signed < 0 ? least : (Unsigned)most_signed; \
        int has_nonfinite = \
            !is_finite(to_double(most)) || (most_signed >= 0 && !is_finite(to_double(most_signed))); \
        Range range = {to_double(low), to_double(high), (int)zeros, has_nonfinite}; \
        return range; \
    }
#define DECODE_NARROW(Stored, expression) DECODE_FLOATS(Stored, u32, int, widened, expression)

/* Integers of 64 bits are rounded. */
FUNCTION Range
decode(const Type *shared, const void *__restrict__ data, Span tile, double *__restrict__ values) {
    const Type type = *shared;
    switch (type.code) {
    case BOOL: DECODE_INTEGERS(u8, 0, 1, stored != 0)
    case INT8: DECODE_INTEGERS(signed char, -128, 127, stored)
    case UINT8: DECODE_INTEGERS(u8, 0, 255, stored)
    case INT16: DECODE_INTEGERS(short, -32768, 32767, stored)
    case UINT16: DECODE_INTEGERS(u16, 0, 65535, stored)
    case INT32: DECODE_INTEGERS(int, -0x7FFFFFFF - 1, 0x7FFFFFFF, stored)
    case UINT32: DECODE_INTEGERS(u32, 0, ~0U, stored)
    case INT64: DECODE_INTEGERS(i64, (i64)SIGN, (i64)~SIGN, stored)
    case UINT64: DECODE_INTEGERS(u64, 0, ~0ULL, stored)
    case FLOAT8:
        if (!type.mantissa_bits) DECODE_NARROW(u8, power_to_float32(stored))
        DECODE_NARROW(u8, byte_to_float32(stored, &type))
    case FLOAT16: DECODE_NARROW(u16, small_to_float32(stored, 10, 15, 0x8000, 0x7C00, 0x7C00))
    case BFLOAT16: DECODE_NARROW(u16, stored << 16)
    case FLOAT32: DECODE_NARROW(u32, stored)
    default: DECODE_FLOATS(u64, u64, i64, double_of, stored)
    }
}

SEPARATE Range
load_with_range(const Type *type, const void *__restrict__ data, Span tile, double *__restrict__ values) {
    return decode(type, data, tile, values);
}

/* Gives only whether any value is NaN or infinite, so the compiler leaves out the rest. */
SEPARATE int load(const Type *type, const void *__restrict__ data, Span tile, double *__restrict__ values) {
    return decode(type, data, tile, values).has_nonfinite;
}

FUNCTION u64 stored_bits(const Type *type, const void *data, i64 position) {
    switch (type->size) {
    case 1: return ((const u8 *)data)[position];
    case 2: return ((const u16 *)data)[position];
    case 4: return ((const u32 *)data)[position];
    default: return ((const u64 *)data)[position];
    }
}

/* The pattern of a magnitude in a type of up to 16 bits, with ties to even. It may lie beyond the finite
 * ones. */
FUNCTION i64 rounded_bits(double size, const Type *type) {
    i64 spare = 52 - type->mantissa_bits;
    /* Adding this leaves a subnormal's steps in the last bits of the sum. */
    double shifter = double_of(bits_of(type->least_normal) + ((u64)spare << 52));
    u64 fine = bits_of(size) - bits_of(type->least_normal) + (1ULL << 52);
    u64 is_odd = (fine >> spare | !type->mantissa_bits) & 1;
    u64 normal = (fine + (1ULL << (spare - 1)) - 1 + is_odd) >> spare;
    return size < type->least_normal ? bits_of(size + shifter) - bits_of(shifter) : normal;
}

FUNCTION i64 signed_bits(double value, const Type *type) {
    i64 bits = rounded_bits(magnitude(value), type);
    bits = bits < type->overflow_bits ? bits : type->overflow_bits;
    bits = value != value ? type->nan_bits : bits;
    i64 sign = (i64)bits_of(value) < 0 ? type->sign_bit : 0;
    return bits | ((bits | !type->has_one_nan) ? sign : 0);
}

/* For the type that holds only powers of two. */
FUNCTION i64 power_bits(double value, const Type *type) {
    i64 bits = rounded_bits(magnitude(value), type) - 1;
    return value > 0 && bits < type->nan_bits ? (bits < 0 ? 0 : bits) : type->nan_bits;
}

#define STORE(Stored, expression) \
    EACH_VALUE(i, tile) ((Stored *)data)[POSITION(tile, i)] = (Stored)(expression); \
    return

SEPARATE void
store(const Type *shared, void *__restrict__ data, Span tile, const double *__restrict__ values) {
    const Type type = *shared;
    switch (type.size) {
    case 1:
        if (!type.mantissa_bits) {
            STORE(u8, power_bits(values[i], &type));
        }
        STORE(u8, signed_bits(values[i], &type));
    case 2: STORE(u16, signed_bits(values[i], &type));
    case 4: STORE(u32, narrowed(values[i]));
    default: STORE(double, values[i]);
    }
}

/* Whether the type made a finite value infinite or NaN, or an infinite one NaN. */
FUNCTION int is_lost(double value, double stored) {
    return is_finite(value) ? !is_finite(stored) : (value == value) & (stored != stored);
}

/* Writes the values as floats of another type, and tallies those that it cannot hold. */
FUNCTION void convert_span(
    const ConvertJob *job, const void *data, const void *second UNUSED, void *out, Span span, Tally *lost) {
    double values[TILE] ALIGNED, stored[TILE] ALIGNED;
    const Type *target = &job->target;
    Span tile;
    EACH_TILE(tile, span) {
        Range range = load_with_range(&job->source, data, tile, values);
        store(target, out, tile, values);
        if (!range.has_nonfinite && range.low >= target->lowest && range.high <= target->largest) continue;
        load(target, out, tile, stored);
        TALLY(*lost, i, tile, is_lost(values[i], stored[i]));
        if (!job->saturates) continue;
        EACH_VALUE(i, tile) {
            double nearest = values[i] > 0 ? target->largest : target->lowest;
            values[i] = is_lost(values[i], stored[i]) ? nearest : values[i];
        }
        store(target, out, tile, values);
    }
}
KERNEL(convert, ConvertJob, Tally, merge_tallies)
