//! Every form of a counted loop, near the limits of an `i8`, against the same loop in Rust.

use clif_bpf::{ClifFile, Config};

/// A loop that never fails its test ends after this many turns.
const MOST_TURNS: i64 = 300;

type Test = (&'static str, fn(u8, u8) -> bool);

const TESTS: [Test; 6] = [
    ("ult", |a, b| a < b),
    ("ule", |a, b| a <= b),
    ("slt", |a, b| (a as i8) < b as i8),
    ("sle", |a, b| a as i8 <= b as i8),
    ("ne", |a, b| a != b),
    ("sge", |a, b| a as i8 >= b as i8),
];

#[derive(Clone, Copy, Debug)]
struct Loop {
    test: Test,
    tests_next: bool,
    /// The sum is of the next value, and so is made in the turn that fails too.
    adds_next: bool,
    has_constant_limit: bool,
    start: u8,
    step: u8,
    limit: u8,
}

impl Loop {
    fn clif(self) -> String {
        let Loop {
            start, step, limit, ..
        } = self;
        let value = |is_next| if is_next { "v11" } else { "v10" };
        let (tested, added) = (value(self.tests_next), value(self.adds_next));
        let (cond, against) = (
            self.test.0,
            ["v0", "v3"][usize::from(self.has_constant_limit)],
        );
        format!(
            "function %f(i8) -> i64 {{
            block0(v0: i8):
                v1 = iconst.i8 {start}
                v2 = iconst.i8 {step}
                v3 = iconst.i8 {limit}
                v4 = iconst.i64 0
                v5 = iconst.i64 1
                v6 = iconst.i64 {MOST_TURNS}
                jump block1(v1, v4, v6)
            block1(v10: i8, v20: i64, v30: i64):
                v11 = iadd v10, v2
                v12 = sextend.i64 {added}
                v13 = ishl v12, v5
                v21 = iadd v20, v13
                v31 = isub v30, v5
                brif v31, block2, block3
            block2:
                v14 = icmp {cond} {tested}, {against}
                brif v14, block1(v11, v21, v31), block3
            block3:
                return v21
            }}"
        )
    }

    fn result(self) -> i64 {
        let (mut counter, mut sum) = (self.start, 0);
        for _ in 0..MOST_TURNS {
            let next = counter.wrapping_add(self.step);
            let value = |is_next| if is_next { next } else { counter };
            sum += 2 * i64::from(value(self.adds_next) as i8);
            if !self.test.1(value(self.tests_next), self.limit) {
                break;
            }
            counter = next;
        }
        sum
    }
}

#[test]
fn a_counter_keeps_its_values() {
    let config: Config = "v3".parse().unwrap();
    for (test, form) in TESTS
        .into_iter()
        .flat_map(|it| (0..8).map(move |form| (it, form)))
    {
        for (start, step) in [
            (0, 1),
            (0, 2),
            (3, 5),
            (61, 1),
            (120, 4),
            (127, 1),
            (200, 1),
        ] {
            for limit in [0, 1, 40, 43, 61, 62, 63, 64, 124, 126, 127, 128, 255] {
                let it = Loop {
                    test,
                    tests_next: form & 1 != 0,
                    adds_next: form & 2 != 0,
                    has_constant_limit: form & 4 != 0,
                    start,
                    step,
                    limit,
                };
                let file = ClifFile::parse("loop", &it.clif()).unwrap();
                let module = file.compile(&config.into()).unwrap();
                let found = module.interpreter().unwrap().run("f", &[limit.into()]);
                assert_eq!(found.unwrap() as i64, it.result(), "{it:?}");
            }
        }
    }
}
