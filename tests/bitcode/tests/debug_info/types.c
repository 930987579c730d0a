/* One of each kind of type and declaration. */
#define SEC(name) __attribute__((section(name), used))
#define TAG(name) __attribute__((btf_decl_tag(name)))
#define TYPE_TAG(name) __attribute__((btf_type_tag(name)))

enum plain { ZERO, LARGE = 0xffffffff };
enum negative { LOWEST = -2147483647 - 1, MINUS = -1 };
enum wide { TOP = 0xffffffffffffffffull, MIDDLE = 1ull << 40 };
enum wide_negative { BOTTOM = -9223372036854775807ll - 1, ONE = 1 };
enum __attribute__((packed)) narrow { SMALL = -128 };
typedef unsigned char byte TAG("on a typedef");
enum fixed : byte { FULL = 255 };

struct undefined;
union undefined_union;
struct pruned { int never_needed; };
struct needed_later { long value; };
struct tagged_target { int complete; };
typedef struct needed_later *later_pointer;

struct everything {
    _Bool flag;
    char letter;
    signed char tiny;
    unsigned short half TAG("on a member");
    __int128 huge;
    float single;
    double twice;
    int low : 3, : 2, high : 20;
    unsigned long long long_bits : 40;
    enum plain plain;
    enum negative negative;
    enum wide wide;
    enum wide_negative wide_negative;
    enum narrow narrow;
    enum fixed fixed;
    byte grid[2][3][4];
    union { int number; struct { short left, right; }; };
    const volatile int *restrict qualified;
    struct everything *next;
    struct undefined *undefined;
    union undefined_union *undefined_union;
    struct pruned *pruned;
    later_pointer later;
    struct { int nameless; } *anonymous;
    struct tagged_target TYPE_TAG("first") TYPE_TAG("second") *tagged;
    int (*callback)(void *, const char *, ...);
    long tail[];
} TAG("on a struct");

struct everything everything TAG("on a variable");
later_pointer later;
const volatile int setting = 1;
static volatile short counter;

struct key { int id; };
struct value { long count; struct pruned *pruned; };
struct inner {
    int (*type)[1];
    int (*max_entries)[4];
    struct key *key;
    struct value *value;
};
struct {
    int (*type)[12];
    int (*max_entries)[2];
    int *key;
    struct inner *values[];
} outer SEC(".maps");

struct argument { int field; };
extern int kernel_function(struct argument *, long) __attribute__((section(".ksyms")));
extern const int kernel_variable __attribute__((section(".ksyms")));
extern const void kernel_address __attribute__((section(".ksyms")));
extern unsigned CONFIG_HZ __attribute__((section(".kconfig")));

__attribute__((noinline)) TAG("on a function")
int global(struct argument *first TAG("on a parameter"), byte second) {
    return first ? first->field + second : 0;
}

SEC("tc") int program(void *context) {
    counter += kernel_function(context, (long)&kernel_address);
    return global(0, kernel_variable) + CONFIG_HZ;
}
