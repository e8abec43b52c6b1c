// A driver library that lets a test supply every entry point.
typedef void *(*Lookup)(const char *name);

extern "C" {
Lookup lookup;

int cuGetProcAddress_v2(const char *name, void **function, int, unsigned long long, void *) {
    *function = lookup(name);
    return 0;
}
}
