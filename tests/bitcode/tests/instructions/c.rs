//! What clang writes, in each release and at each level.

use crate::for_each_build;

#[test]
fn structs_many_arguments_and_wide_integers() {
    let source = r#"
        typedef unsigned long u64;
        #define APART static __attribute__((noinline))
        struct small { unsigned char a[3]; };
        struct pair { u64 a; int b; };
        struct large { u64 a[5]; };
        struct __attribute__((packed)) fields { u64 a : 20; long b : 21; u64 c : 7; };
        APART u64 take(struct small s, struct pair p) { return s.a[0] + s.a[2] + p.a + p.b; }
        APART struct large make(u64 x) { return (struct large){{x, 1, 2, 3, x}}; }
        APART u64 spoil(struct large l) { return ++*(volatile u64 *)&l.a[4]; }
        APART u64 seven(u64 a, int b, char c, u64 d, short e, u64 f, u64 g) {
            return a + b + c + d + e + 10 * f + 100 * g;
        }
        u64 structs(u64 x) {
            struct large l = make(x);
            return take((struct small){{x, 0, 2}}, (struct pair){x, -1}) + spoil(l) + spoil(l);
        }
        u64 arguments(u64 x) { return seven(x, -x, x, x, -x, x + 1, x + 2); }
        u64 bitfields(u64 x) {
            volatile struct fields f = {x, -x, x};
            return f.a + 2 * f.b + f.c;
        }
        u64 wide(u64 x) { return (unsigned __int128)x * x / 1000003 >> 40; }"#;
    for_each_build(source, |compiled, _| {
        let mut instance = compiled.interpreter()?;
        assert_eq!(instance.run("structs", &[10])?, 10 + 2 + 10 - 1 + 11 + 11);
        assert_eq!(instance.run("arguments", &[3])?, 3 + 40 + 500);
        assert_eq!(instance.run("bitfields", &[130])? as i64, 130 - 260 + 2);
        let x = 0xfedc_ba98_7654_3211;
        let square = u128::from(x) * u128::from(x);
        assert_eq!(
            instance.run("wide", &[x])?,
            ((square / 1000003) >> 40) as u64
        );
        Ok(())
    });
}

#[test]
fn variable_arguments_that_nothing_reads_are_still_computed() {
    let source = r#"
        static inline __attribute__((format(printf, 2, 3)))
        long checked(long result, const char *format, ...) { return result; }
        long f(long x) {
            long result = checked(7, "%ld %s", x++, "text");
            return 10 * result + x;
        }"#;
    for_each_build(source, |compiled, _| {
        assert_eq!(compiled.interpreter()?.run("f", &[2])?, 73);
        Ok(())
    });
}

#[test]
fn a_cleanup_gives_its_function_no_trap() {
    let source = r#"
        long closed;
        static void close(long *resource) { closed += *resource; }
        static __attribute__((noinline)) long find(long x) {
            for (long i = 1; i < 9; i++) {
                long resource __attribute__((cleanup(close))) = i;
                if (i == x) return 10 * i;
                if (i & x) continue;
                if (i > 5) break;
            }
            return 0;
        }
        long f(long x) { return find(x) + find(x + 1); }
        long total(void) { return closed; }"#;
    for_each_build(source, |compiled, _| {
        assert!(compiled.function("find").unwrap().has_plain_convention);
        let mut instance = compiled.interpreter()?;
        assert_eq!(instance.run("f", &[2])?, 50);
        assert_eq!(instance.run("total", &[])?, 9);
        Ok(())
    });
}

#[test]
fn control_builtins_and_helpers() {
    let source = r#"
        typedef unsigned long u64;
        static long (*get_cpu)(void) = (void *)8;
        static long (*const print)(const char *, unsigned, ...) = (void *)6;
        static u64 twice(u64 x) { return 2 * x; }
        static const struct { int pad; u64 (*call)(u64); } table = {0, twice};
        u64 pointers(u64 x) { return get_cpu() + table.call(x); }
        long message(u64 x) { char format[] = "%d %ld"; return print(format, sizeof format, 12, x); }
        u64 control(u64 n) {
            u64 sum = 0;
            for (u64 i = 0; i < n; i++) {
                switch (i) {
                case 0: case 1: case 2: sum += 1;
                case 3: sum += 10; break;
                case 5: continue;
                case 1ul << 40: __builtin_unreachable();
                default: sum += i > 6 && n < 9 ? 1000 : 100;
                }
            }
            return sum;
        }
        u64 builtins(u64 x) {
            int product;
            if (__builtin_expect(__builtin_mul_overflow((int)x, 1 << 20, &product), 0))
                return -1;
            return product + __builtin_popcountl(x) + __builtin_clz(x) + __builtin_bswap16(x)
                + __builtin_rotateleft8(x, x);
        }"#;
    for_each_build(source, |compiled, _| {
        let mut instance = compiled.interpreter()?;
        instance.machine().environment_mut().cpu = 3;
        assert_eq!(instance.run("pointers", &[20])?, 43);
        assert_eq!(instance.run("message", &[3456])?, "12 3456".len() as u64);
        assert_eq!(instance.run("control", &[8])?, 33 + 10 + 200 + 1000);
        assert_eq!(
            instance.run("builtins", &[3])?,
            (3 << 20) + 2 + 30 + 0x300 + 24
        );
        assert_eq!(instance.run("builtins", &[1 << 11])?, u64::MAX);
        Ok(())
    });
}

#[test]
fn a_static_table_of_addresses_is_constant_unless_it_may_be_written() {
    let source = r#"
        typedef unsigned long u64;
        static const char *kept[] = {"ab", "cd"}, *written[] = {"ef", "gh"}, *lent[] = {"ij", "kl"};
        static __attribute__((noinline)) void set(const char **name) { *name = "z"; }
        u64 first(u64 i) { return kept[i & 1][0]; }
        u64 second(u64 i) { written[i >> 1 & 1] = "y"; return written[i & 1][0]; }
        u64 third(u64 i) { set(&lent[1]); return lent[i & 1][0]; }"#;
    for_each_build(source, |compiled, _| {
        let mut instance = compiled.interpreter()?;
        assert_eq!(instance.run("first", &[1])?, b'c'.into());
        assert_eq!(instance.run("second", &[1])?, b'g'.into());
        assert_eq!(instance.run("second", &[3])?, b'y'.into());
        assert_eq!(instance.run("third", &[0])?, b'i'.into());
        assert_eq!(instance.run("third", &[1])?, b'z'.into());
        assert!(instance.set_data("kept", &[0; 16]).is_err());
        Ok(())
    });
}
