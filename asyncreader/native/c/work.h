// One image's job, and what kernel.c works out from it.
#pragma once

#include "jpeg.h"
#include "resize.h"

// _kernel.py packs it, and `Geometry` in _job.py explains the boxes.
typedef struct {
    int64_t source_pitch, pitch, channel_pitch;
    int64_t out_size;  // From the output's first byte to its last.
    Box box;
    int32_t height, width;
    Box kept, window;
    int32_t fill[3];
    int32_t flip_rows, flip_columns;
    int32_t filter, down_first;
    // The stored image is made upright by reversing its rows, its columns, and then transposing.
    int32_t reversed_rows, reversed_columns, transposed;
    int32_t bgr, avx2, avx512;
    int32_t streams;  // As in `Output`.
    int32_t yields;   // Whether to decline a file that libjpeg-turbo would decode faster.
} Job;
MIRRORED(Job, "<4q29i4x", 152);

typedef struct {
    Call call;
    Job job;
    Format format;
    Taps down, across;
    Box needed;  // Of the upright source.
} Work;

INLINE bool is_empty(Box box) { return !box.height || !box.width; }

INLINE Box place_of_kept(const Job *job) {
    const Box kept = job->kept;
    return (Box){kept.top - job->window.top, kept.left - job->window.left, kept.height, kept.width};
}

// Packs what a device needs to do the job on the stored image's `box`. `known` are the entry points
// of the whole file, or empty. If `needs->bytes` is over the size of `out`, nothing is written.
Outcome pack(Work *work, const Frame *frame, Box box, Bytes known, Bytes out, Needs *needs);

// The size of all the entry points of a file, and those points.
size_t entry_points_size(const Frame *frame);
Outcome find_entry_points(Call *call, const Frame *frame, uint8_t *out);
