// What Python calls: from a JPEG file, a raster or an array, through one geometry, to the output or
// to a device.
#include <string.h>

#include "raster.h"
#include "work.h"

static bool lies_in(Box box, int height, int width) {
    return box.top >= 0 && box.left >= 0 && box.height >= 0 && box.width >= 0 &&
           box.height <= height - box.top && box.width <= width - box.left;
}

static bool is_too_large(const Job *job, int height, int width) {
    return larger(larger(larger(height, width), larger(job->height, job->width)),
                  larger(job->window.height, job->window.width)) > LONGEST_SIDE;
}

static bool is_sound(const Job *job, int height, int width) {
    const bool same_size = job->height == job->box.height && job->width == job->box.width;
    return !is_empty(job->box) && lies_in(job->box, height, width) && job->window.height > 0 &&
           job->window.width > 0 && (same_size || job->filter != NO_FILTER) &&
           lies_in(job->kept, job->height, job->width) &&
           (is_empty(job->kept) ||
            lies_in(place_of_kept(job), job->window.height, job->window.width));
}

static bool fits_output(const Job *job, const Format *format) {
    const int64_t row = (int64_t)job->window.width * format->item_size;
    const int64_t channels =
        format->planar ? (format->channels - 1) * job->channel_pitch + row : format->channels * row;
    return job->pitch >= 0 && job->channel_pitch >= 0 &&
           (format->planar || job->channel_pitch == format->item_size) &&
           (job->window.height - 1) * job->pitch + channels <= job->out_size;
}

// Works out the taps, and with them the part of the source that is needed.
static Outcome plan(Work *work, int height, int width) {
    const Job *job = &work->job;
    const Box box = job->box, kept = job->kept;
    if (is_too_large(job, height, width)) return TOO_LARGE;
    if (!is_sound(job, height, width)) return INVALID_JOB;
    work->needed = (Box){box.top, box.left, 1, 1};
    if (is_empty(kept)) return DONE;
    // Pillow leaves out a pass that would change nothing. OpenCV's two belong together.
    const bool both =
        job->filter == LINEAR && (job->height != box.height || job->width != box.width);
    const Filter down = both || job->height != box.height ? job->filter : NO_FILTER;
    const Filter across = both || job->width != box.width ? job->filter : NO_FILTER;
    Call *call = &work->call;
    if (!make_taps(call, &work->down, down, true, box.height, job->height, kept.top, kept.height) ||
        !make_taps(call, &work->across, across, false, box.width, job->width, kept.left,
                   kept.width))
        return NO_MEMORY;
    work->needed = (Box){box.top + work->down.start, box.left + work->across.start,
                         work->down.inputs, work->across.inputs};
    return DONE;
}

static Rows *resized(Work *work, Rows *rows) {
    Call *call = &work->call;
    const Taps *down = &work->down, *across = &work->across;
    if (work->job.filter == LINEAR && down->weights) return linear_rows(call, rows, down, across);
    if (work->job.down_first) return filtered_across(call, filtered_down(call, rows, down), across);
    return filtered_down(call, filtered_across(call, rows, across), down);
}

// `rows` are those of `work->needed`.
static Outcome finish(Work *work, Rows *rows, uint8_t *out) {
    Call *call = &work->call;
    const Job *job = &work->job;
    if (!fits_output(job, &work->format)) return INVALID_JOB;
    const Box window = job->window;
    const Box place = is_empty(job->kept) ? (Box){0} : place_of_kept(job);
    if (!is_empty(place)) rows = resized(work, rows);
    if (place.height != window.height || place.width != window.width)
        rows = padded_rows(call, rows, place, window.height, window.width, job->fill);
    if (job->flip_columns) rows = mirrored_rows(call, rows);
    Output output = {out, job->pitch, job->channel_pitch, job->streams};
    if (job->flip_rows) {
        output.start += (window.height - 1) * output.pitch;
        output.pitch = -output.pitch;
    }
    return write_rows(call, rows, &work->format, output) ? DONE : NO_MEMORY;
}

// Finds the box that is needed of a stored image of that size.
static Outcome plan_stored(Work *work, int height, int width, Box *needed) {
    const Job *job = &work->job;
    const bool turns = job->transposed;
    const Outcome outcome = plan(work, turns ? width : height, turns ? height : width);
    if (outcome) return outcome;
    Box box = work->needed;
    if (turns) box = (Box){box.left, box.top, box.width, box.height};
    if (job->reversed_rows) box.top = height - box.top - box.height;
    if (job->reversed_columns) box.left = width - box.left - box.width;
    *needed = box;
    return DONE;
}

// `rows` are those of that box.
static Outcome finish_stored(Work *work, Rows *rows, uint8_t *out) {
    Call *call = &work->call;
    const Job *job = &work->job;
    if (job->reversed_rows) rows = upside_down_rows(call, rows);
    if (job->reversed_columns) rows = mirrored_rows(call, rows);
    return finish(work, job->transposed ? transposed_rows(call, rows) : rows, out);
}

static Outcome plan_file(Work *work, const uint8_t *data, size_t size, Frame *frame, Box *needed) {
    const Outcome outcome = read_frame(frame, data, size);
    return outcome ? outcome : plan_stored(work, frame->height, frame->width, needed);
}

// The portable code decodes a block in 1.15 times libjpeg-turbo's time, and skips one in 0.2. The
// library decodes every row down to the box, and calling it costs as much as some 1,000 blocks
// gain.
static bool skips_little(const Frame *frame, Box box) {
    const Box mcus = covering_mcus(frame, box);
    const int64_t decoded = (int64_t)mcus.height * mcus.width;
    const int64_t reached = (int64_t)(mcus.top + mcus.height) * mcus_across(frame);
    return !frame->progressive && decoded * blocks_in_mcu(frame) > 1000 &&
           100 * decoded > 85 * reached;
}

static Outcome decode(Work *work, const uint8_t *data, size_t size, uint8_t *out) {
    Call *call = &work->call;
    Frame frame;
    Box box;
    Samples samples;
    Outcome outcome = plan_file(work, data, size, &frame, &box);
    if (outcome) return outcome;
    if (work->job.yields && skips_little(&frame, box)) return LIBRARY_IS_FASTER;
    if ((outcome = decode_samples(call, &frame, box, &samples))) return outcome;
    return finish_stored(work, coloured_rows(call, &frame, &samples, box, work->job.bgr), out);
}

static Outcome unpack(Work *work, const Raster *raster, Bytes data, uint8_t *out) {
    Box box;
    Rows *rows;
    Outcome outcome = plan_stored(work, raster->height, raster->width, &box);
    if (outcome || (outcome = raster_rows(&work->call, raster, data, box, work->job.bgr, &rows)))
        return outcome;
    return finish_stored(work, rows, out);
}

// Python's bytes promise no alignment, so they are copied.
static void begin(Work *work, const void *job, const void *format) {
    memcpy(&work->job, job, sizeof work->job);
    if (format) memcpy(&work->format, format, sizeof work->format);
    work->down = work->across = (Taps){0};
    work->call = (Call){.avx2 = work->job.avx2, .avx512 = work->job.avx512};
}

// Height << 18 | width << 2 | whether it is progressive << 1 | whether an orientation may be given,
// or else minus the Outcome.
EXPORT int64_t ar_read_header(const uint8_t *data, size_t size) {
    Frame frame;
    const Outcome outcome = read_frame(&frame, data, size);
    if (outcome) return -(int64_t)outcome;
    return (int64_t)frame.height << 18 | frame.width << 2 | frame.progressive << 1 |
           frame.has_metadata;
}

EXPORT Outcome ar_check_markers(const uint8_t *data, size_t size) {
    Call call = {0};
    Frame frame;
    Outcome outcome = read_frame(&frame, data, size);
    if (!outcome) outcome = check_markers(&call, &frame);
    release(&call);
    return outcome;
}

// Unless these three return DONE, they have not touched `out`.
EXPORT Outcome ar_decode(const uint8_t *data, size_t size, const void *job, const void *format,
                         uint8_t *out) {
    Work work;
    begin(&work, job, format);
    const Outcome outcome = decode(&work, data, size, out);
    release(&work.call);
    return outcome;
}

EXPORT Outcome ar_unpack(uint8_t *data, size_t size, const void *packed_raster, const void *job,
                         const void *format, uint8_t *out) {
    Work work;
    Raster raster;
    begin(&work, job, format);
    memcpy(&raster, packed_raster, sizeof raster);
    const Outcome outcome = unpack(&work, &raster, (Bytes){data, size}, out);
    release(&work.call);
    return outcome;
}

EXPORT Outcome ar_transform(const uint8_t *pixels, int height, int width, const void *job,
                            const void *format, uint8_t *out) {
    Work work;
    begin(&work, job, format);
    Outcome outcome = plan(&work, height, width);
    if (!outcome)
        outcome =
            finish(&work, array_rows(&work.call, pixels, work.job.source_pitch, work.needed), out);
    release(&work.call);
    return outcome;
}

// See `pack` in work.h.
EXPORT Outcome ar_pack(const uint8_t *data, size_t size, const void *job, uint8_t *known,
                       size_t known_size, uint8_t *out, size_t room, Needs *needs) {
    Work work;
    begin(&work, job, NULL);
    Frame frame;
    Box box;
    Outcome outcome = plan_file(&work, data, size, &frame, &box);
    if (!outcome && frame.progressive) outcome = PROGRESSIVE;
    if (!outcome)
        outcome = pack(&work, &frame, box, (Bytes){known, known_size}, (Bytes){out, room}, needs);
    release(&work.call);
    return outcome;
}

// The size of all the file's entry points, or 0 if it is declined. They go to `out`, unless that is
// NULL. It must be aligned to four bytes.
EXPORT size_t ar_entry_points(const uint8_t *data, size_t size, bool avx2, uint8_t *out) {
    Call call = {.avx2 = avx2};
    Frame frame;
    const bool declined = read_frame(&frame, data, size) || frame.progressive ||
                          is_too_short(&frame) || (out && find_entry_points(&call, &frame, out));
    release(&call);
    return declined ? 0 : entry_points_size(&frame);
}
