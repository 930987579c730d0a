/* One of each kind of CO-RE relocation. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct leaf { int first; short grid[2][3]; int bits : 5; };
struct behind { long before, wanted; };
struct root {
    struct behind *pointer;
    union { long other; struct leaf leaves[4]; };
};
typedef struct { int a, b; } nameless;
#pragma clang attribute pop
enum choice { FIRST = 1, SECOND = 20 };
struct only_named { int size[5]; };

volatile long sink;

__attribute__((section("raw_tp"))) int program(struct root *root) {
    sink = (long)&root->leaves[2].grid[1][2];
    sink = (long)&root[1].pointer;
    sink = (long)&((struct behind *)root)->wanted;
    sink = (long)&((nameless *)root)->b;
    sink = __builtin_preserve_field_info(root->leaves[1].bits, 0);
    sink = __builtin_preserve_field_info(root->leaves[1].bits, 1);
    sink = __builtin_preserve_field_info(root->leaves[1].bits, 2);
    sink = __builtin_preserve_field_info(root->leaves[1].bits, 3);
    sink = __builtin_preserve_field_info(root->leaves[1].bits, 4);
    sink = __builtin_preserve_field_info(root->leaves[1].bits, 5);
    sink = __builtin_btf_type_id(*(struct only_named *)0, 0);
    sink = __builtin_btf_type_id(*(nameless *)0, 1);
    sink = __builtin_preserve_type_info(*(struct only_named *)0, 0);
    sink = __builtin_preserve_type_info(*(struct only_named *)0, 1);
    sink = __builtin_preserve_type_info(*(struct leaf *)0, 2);
    sink = __builtin_preserve_enum_value(*(enum choice *)SECOND, 0);
    sink = __builtin_preserve_enum_value(*(enum choice *)SECOND, 1);
    return 0;
}
