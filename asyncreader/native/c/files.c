// Reads a run of files into one buffer, so that Python touches none of them. POSIX only.
#ifndef _WIN32
#define _POSIX_C_SOURCE 200809L
#define _FILE_OFFSET_BITS 64

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base.h"

// A file's status is 0, an errno, or one of these. `_files.py` has the same numbers.
enum { NOT_A_FILE = -1, FILE_TOO_LARGE = -2, NO_ROOM = -3 };

typedef struct {
    int64_t status;
    int64_t offset;
    int64_t size;  // For NOT_A_FILE, the mode.
} File;

// Shared with the thread that watches this one.
typedef struct {
    _Atomic int64_t begun;  // The file being read, which is how a stuck one gets its name.
    _Atomic int64_t stop;
    int64_t nanoseconds;  // Timed here, so that waiting for the GIL does not count.
} Progress;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static File read_open_file(int fd, uint8_t *into, int64_t room, int64_t largest) {
    struct stat facts;
    if (fstat(fd, &facts) != 0) return (File){.status = errno};
    if (!S_ISREG(facts.st_mode)) return (File){.status = NOT_A_FILE, .size = facts.st_mode};
    if (facts.st_size > largest) return (File){.status = FILE_TOO_LARGE, .size = facts.st_size};
    if (facts.st_size > room) return (File){.status = NO_ROOM, .size = facts.st_size};
    int64_t filled = 0;
    while (filled < facts.st_size) {
        ssize_t count = read(fd, into + filled, (size_t)(facts.st_size - filled));
        if (count == 0) break;
        if (count > 0)
            filled += count;
        else if (errno != EINTR)
            return (File){.status = errno};
    }
    return (File){.size = filled};
}

// `paths` holds `count` strings, each ended by a NUL. Reads them from number `first` on into
// `buffer`, whose first byte has the offset `base`. Returns the number of the first file that is
// left: because it did not fit, or because `stop` was set.
EXPORT int64_t read_files(const char *paths, int64_t first, int64_t count, uint8_t *buffer,
                          int64_t base, int64_t room, int64_t largest, File *files,
                          Progress *progress) {
    int64_t started = now(), used = 0, number = 0;
    for (; number < count; number++, paths += strlen(paths) + 1) {
        if (number < first) continue;
        progress->begun = number;
        if (progress->stop) break;
        // Without O_NONBLOCK, opening a pipe would wait for a writer.
        int fd = open(paths, O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
        File file = {.status = errno};
        if (fd >= 0) {
            file = read_open_file(fd, buffer + used, room - used, largest);
            close(fd);
        }
        file.offset = base + used;
        files[number] = file;
        if (file.status == NO_ROOM) break;
        if (file.status == 0) used += file.size;
    }
    progress->nanoseconds += now() - started;
    return number;
}
#else
typedef int no_empty_translation_unit;
#endif
