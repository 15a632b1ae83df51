// The program's end of the channel that channel.py describes.

#pragma once
#include <stddef.h>
#include <stdint.h>

#include <type_traits>

namespace kaio {

// The calls that led here, innermost first, each as an address within its instruction.
struct Trace {
    void *frames[24];
    int count;
    static Trace here();
};

// Only one exists at a time, in all threads together.
class Request {
  public:
    Request(const char *name, const Trace &trace);
    ~Request();
    void write(const char *format, ...);
    void close();  // the list that is open
    uint64_t send();
};

struct Text { const char *characters; };
struct Bytes { const unsigned char *data; size_t count; };

void put(Request &r, Text text);
void put(Request &r, Bytes bytes);
template <class T> void put(Request &r, T *pointer) { r.write("%zu,", (size_t)pointer); }
template <class T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
void put(Request &r, T number) {
    std::is_unsigned_v<T> ? r.write("%zu,", (size_t)number) : r.write("%lld,", (long long)number);
}

template <class... Items> void list(Request &r, const Items &...items) {
    r.write("["), (put(r, items), ...), r.close();
}

template <class... Arguments>
uint64_t ask_from(const Trace &trace, const char *name, const Arguments &...arguments) {
    Request r(name, trace);
    return (put(r, arguments), ...), r.send();
}

template <class... Arguments> uint64_t ask(const char *name, const Arguments &...arguments) {
    return ask_from(Trace::here(), name, arguments...);
}

}
