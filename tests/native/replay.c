// Makes the calls that record.py wrote down, and compares the results. It needs no Python, so it
// also runs under an emulator of another processor.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int ar_decode(const void *data, size_t size, const void *job, const void *format, void *out);
int ar_unpack(const void *data, size_t size, const void *raster, const void *job,
              const void *format, void *out);
int ar_transform(const void *pixels, int height, int width, const void *job, const void *format,
                 void *out);

// Then come the five parts. The input is an array if it has a height, or else a raster or a file.
typedef struct {
    int64_t height, width, outcome, input_size, raster_size, job_size, format_size, result_size;
} Case;

static void *read_part(size_t size) {
    void *part = malloc(size + !size);
    if (!part || fread(part, 1, size, stdin) != size) exit(2);
    return part;
}

int main(void) {
    int count = 0, wrong = 0;
    for (Case c; fread(&c, sizeof c, 1, stdin); ++count) {
        void *input = read_part(c.input_size), *raster = read_part(c.raster_size);
        void *job = read_part(c.job_size);
        void *format = read_part(c.format_size), *expected = read_part(c.result_size);
        void *out = malloc(c.result_size);
        const int outcome = c.height ? ar_transform(input, c.height, c.width, job, format, out)
                            : c.raster_size
                                ? ar_unpack(input, c.input_size, raster, job, format, out)
                                : ar_decode(input, c.input_size, job, format, out);
        if (outcome != c.outcome || (!outcome && memcmp(out, expected, c.result_size))) {
            printf("Call %d differs.\n", count);
            ++wrong;
        }
        void *parts[] = {input, raster, job, format, expected, out};
        for (int i = 0; i < 6; ++i) free(parts[i]);
    }
    printf("%d calls, of which %d differ.\n", count, wrong);
    return wrong || !count;
}
