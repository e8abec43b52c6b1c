// From packed JPEG images to a batch of bytes, in three kernels. Grid y is the image.
//
// The roundings and the Huffman codes are the native kernel's own headers. A fault here would end
// the user's process, so whatever is read from an image's arrays is bounded before it is used.
#define ARITHMETIC __device__ inline
#include "arithmetic.h"
#include "packed.h"
#include "symbols.h"

// One row of the batch. With no entry points, a worker has made its pixels, and they lie at
// `image`.
struct Source {
    const uint8_t *image;
    uint8_t *scratch;
    int32_t entry_points, between;  // As in `Needs`.
    int32_t declined;               // Set if the libraries must decode it after all.
};

struct Images {
    Source *sources;
    uint8_t *out;  // (rows, height, width, 3)
    int32_t rows, height, width;
};

#define FOR_ROWS(row, job) \
    for (uint32_t row = blockIdx.y; row < (uint32_t)job.rows; row += gridDim.y)
#define FOR_ITEMS(i, count)                                                         \
    for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; i < (uint32_t)(count); \
         i += gridDim.x * blockDim.x)

template <class T>
__device__ const T *part(const Packed &image, uint32_t at) {
    return (const T *)((const uint8_t *)&image + at);
}

// Where a component's samples begin in the scratch memory. The pixels between two passes follow
// the last.
__device__ int plane_at(const Packed &image, int c) {
    return 64 * image.mcu_rows * image.mcu_columns * (c ? image.h * image.v + c - 1 : 0);
}

// ---- From bits to samples ----

__device__ const uint8_t PLACES[64] = {ZIGZAG_PLACES};

struct Reader {
    const uint32_t *words;
    uint32_t next, last;
    uint64_t bits;  // The next ones are at the top.
    int count;

    __device__ Reader(const Packed &image, uint32_t bit)
        : words(part<uint32_t>(image, image.words_at)),
          next(bit / 32 - image.first_word),
          last(image.words - 1),
          bits(0),
          count(0) {
        refill();
        bits <<= bit % 32;
        count -= bit % 32;
    }

    __device__ void refill() {
        const uint32_t w = words[next < last ? next : last];
        const uint32_t swapped = w << 24 | (w & 0xFF00) << 8 | (w >> 8 & 0xFF00) | w >> 24;
        bits |= (uint64_t)swapped << (32 - count);
        count += 32;
        ++next;
    }

    // Gives the next symbol's step.
    __device__ uint32_t read(const Code *code, int &value) {
        if (count < 32) refill();
        uint32_t entry = code->short_codes[bits >> (64 - SYMBOL_BITS)];
        if (!entry) entry = long_entry(code, bits >> 48);
        const int used = entry & 31, mask = entry >> 16;
        value = (uint32_t)(bits >> 32 >> (32 - used)) & mask;
        if (2 * value < mask) value -= mask;
        bits <<= used;
        count -= used;
        return (Step)entry;
    }
};

// Fills a zeroed block with coefficients times their factors.
__device__ bool read_block(Reader &reader, const Packed &image, int c, uint16_t &predictor,
                           int16_t *block) {
    const uint8_t *factors = image.quantisation[c];
    int value;
    if (reader.read(part<Code>(image, image.dc_at[c]), value) == NO_STEP) return false;
    predictor += value;
    block[0] = predictor * factors[0];
    const Code *ac = part<Code>(image, image.ac_at[c]);
    for (int left = 63; left;) {
        const uint32_t step = reader.read(ac, value);
        if (step & ENDS) return step != NO_STEP;
        const int taken = step >> 8;
        if (!taken || taken > left) return false;
        left -= taken;
        block[PLACES[left]] = value * factors[63 - left];
    }
    return true;
}

// False if the coefficients are impossibly large, as `inverse_dct` of jpeg.h.
__device__ bool write_samples(const int16_t *block, uint8_t *out, int pitch) {
    const int order[8] = {BLOCK_ORDER};
    int rows[8][8], sizes = 0;
#pragma unroll
    for (int x = 0; x < 8; ++x) {
        int column[8];
#pragma unroll
        for (int y = 0; y < 8; ++y) column[order[y]] = block[y / 2 * 16 + 2 * x + y % 2];
        inverse_dct_line(column, COLUMN_SHIFT);
#pragma unroll
        for (int y = 0; y < 8; ++y) sizes |= (rows[y][order[x]] = column[y]) + COLUMN_LIMIT;
    }
    if (sizes & -2 * COLUMN_LIMIT) return false;
#pragma unroll
    for (int y = 0; y < 8; ++y) {
        inverse_dct_line(rows[y], ROW_SHIFT);
        uint64_t eight = 0;
#pragma unroll
        for (int x = 0; x < 8; ++x) eight |= (uint64_t)clamp(rows[y][x] + 128, 0, 255) << 8 * x;
        *(uint64_t *)(out + y * pitch) = eight;
    }
    return true;
}

__device__ bool decode_from(const Packed &image, int number, uint8_t *scratch) {
    const int spans = (image.mcu_columns + image.span - 1) / image.span;
    const int row = number / spans, first = number % spans * image.span;
    const int luma = image.h * image.v, each = luma + image.components - 1;
    const int blocks = each * clamp(image.mcu_columns - first, 0, image.span);
    EntryPoint point = part<EntryPoint>(image, image.entry_points_at)[number];
    Reader reader(image, point.bit);
    for (int n = 0; n < blocks; ++n) {
        const int c = n % each < luma ? 0 : n % each - luma + 1;
        const int h = c ? 1 : image.h, v = c ? 1 : image.v, within = c ? 0 : n % each;
        const int pitch = 8 * h * image.mcu_columns;
        const int y = row * v + within / h, x = (first + n / each) * h + within % h;
        int16_t block[64] = {0};
        if (!read_block(reader, image, c, point.predictors[c], block) ||
            !write_samples(block, scratch + plane_at(image, c) + 8 * (y * pitch + x), pitch))
            return false;
    }
    return true;
}

// A thread takes one entry point.
extern "C" __global__ void decode(const Images job) {
    FOR_ROWS (row, job) {
        Source &source = job.sources[row];
        FOR_ITEMS (number, source.entry_points)
            if (!decode_from(*(const Packed *)source.image, number, source.scratch))
                source.declined = 1;
    }
}

// ---- From samples to pixels ----

struct Pixel {
    int at[3];
};

__device__ int chroma(const Packed &image, const uint8_t *plane, int y, int x) {
    const int h = image.h, v = image.v, pitch = 8 * image.mcu_columns;
    const int column = x >> (h >> 1);  // h is 1, 2 or 4.
    const uint8_t *near = plane + (y >> (v - 1)) * pitch;
    if (h * v == 1 || !image.interpolates) return near[column];
    const uint8_t *far = v == 1 ? near : plane + far_sample(y, image.chroma_rows) * pitch;
    const int sum = blended(near[column], far[column]);
    if (h == 1) return (sum + bias_down(y)) >> 2;
    const int beside = far_sample(x, image.chroma_columns);
    return (blended(sum, blended(near[beside], far[beside])) + bias_across(x, v)) >> 4;
}

// The resize's inputs. Like the next, it gives a pixel for any y and x.
struct Decoded {
    const Packed &image;
    const uint8_t *planes;

    __device__ Pixel operator()(int y, int x) const {
        y = clamp(y, 0, image.down.inputs - 1);
        x = clamp(x, 0, image.across.inputs - 1);
        const int row = image.top + image.row_step * (image.transposed ? x : y);
        const int column = image.left + image.column_step * (image.transposed ? y : x);
        const int luma = planes[row * 8 * image.h * image.mcu_columns + column];
        if (image.components == 1) return {{luma, luma, luma}};
        const int cb = chroma(image, planes + plane_at(image, 1), row, column) - 128;
        const int cr = chroma(image, planes + plane_at(image, 2), row, column) - 128;
        const int r = red(luma, cr), b = blue(luma, cb);
        return {{image.bgr ? b : r, green(luma, cb, cr), image.bgr ? r : b}};
    }
};

// The result of the first of Pillow's two passes.
struct Between {
    uint32_t *pixels;
    int height, width;

    __device__ Between(const Packed &image, uint8_t *scratch)
        : pixels((uint32_t *)(scratch + plane_at(image, image.components))),
          height(image.down_first ? image.down.outputs : image.down.inputs),
          width(image.down_first ? image.across.inputs : image.across.outputs) {}

    __device__ Pixel operator()(int y, int x) const {
        const int word = pixels[clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1)];
        return {{word & 255, word >> 8 & 255, word >> 16 & 255}};
    }
};

// One pixel of one of Pillow's passes.
template <class Input>
__device__ Pixel filter(const Packed &image, bool down, const Input &input, int y, int x) {
    const PackedAxis &axis = down ? image.down : image.across;
    const int i = down ? y : x, first = part<int>(image, axis.first_at)[i];
    const int *weights = part<int>(image, axis.weights_at) + i * axis.each;
    Pixel sum = {};
    for (int t = 0; t < axis.each; ++t) {
        const Pixel in = input(down ? first + t : y, down ? x : first + t);
        for (int c = 0; c < 3; ++c) sum.at[c] += in.at[c] * weights[t];
    }
    return {{filtered(sum.at[0]), filtered(sum.at[1]), filtered(sum.at[2])}};
}

// One pixel of OpenCV's bilinear resize.
__device__ Pixel linear(const Packed &image, const Decoded &input, int y, int x) {
    const int top = part<int>(image, image.down.first_at)[y];
    const int left = part<int>(image, image.across.first_at)[x];
    const int *down = part<int>(image, image.down.weights_at) + 2 * y;
    const int *across = part<int>(image, image.across.weights_at) + 2 * x;
    const Pixel a = input(top, left), b = input(top, left + 1);
    const Pixel d = input(top + 1, left), e = input(top + 1, left + 1);
    Pixel out;
    for (int c = 0; c < 3; ++c)
        out.at[c] =
            linear_down(linear_across(a.at[c], b.at[c], across[0], across[1]),
                        linear_across(d.at[c], e.at[c], across[0], across[1]), down[0], down[1]);
    return out;
}

// A thread makes one pixel between two passes.
extern "C" __global__ void first_pass(const Images job) {
    FOR_ROWS (row, job) {
        const Source source = job.sources[row];
        FOR_ITEMS (i, source.between) {
            const Packed &image = *(const Packed *)source.image;
            const Between between(image, source.scratch);
            const Pixel pixel = filter(image, image.down_first, Decoded{image, source.scratch},
                                       i / between.width, i % between.width);
            between.pixels[i] = pixel.at[0] | pixel.at[1] << 8 | pixel.at[2] << 16;
        }
    }
}

__device__ Pixel result_at(const Images &job, const Source &source, int y, int x) {
    const Packed &image = *(const Packed *)source.image;
    y = (image.flip_rows ? job.height - 1 - y : y) - image.place_top;
    x = (image.flip_columns ? job.width - 1 - x : x) - image.place_left;
    if (y < 0 || y >= image.down.outputs || x < 0 || x >= image.across.outputs)
        return {{image.fill[0], image.fill[1], image.fill[2]}};
    if (source.between)
        return filter(image, !image.down_first, Between(image, source.scratch), y, x);
    const Decoded decoded = {image, source.scratch};
    if (!image.down.each && !image.across.each) return decoded(y, x);
    return image.linear ? linear(image, decoded, y, x)
                        : filter(image, image.down.each, decoded, y, x);
}

// A thread makes one pixel of the batch: it resizes, pads and flips.
extern "C" __global__ void last_pass(const Images job) {
    const uint32_t area = (uint32_t)job.height * job.width;
    FOR_ROWS (row, job) {
        const Source source = job.sources[row];
        FOR_ITEMS (i, area) {
            uint8_t *out = job.out + 3 * ((uint64_t)row * area + i);
            if (source.entry_points) {
                const Pixel pixel = result_at(job, source, i / job.width, i % job.width);
                for (int c = 0; c < 3; ++c) out[c] = pixel.at[c];
            } else {
                for (int c = 0; c < 3; ++c) out[c] = source.image[3 * (uint64_t)i + c];
            }
        }
    }
}
