//! Each opcode, and what the host computes for it.

/// The result for the bits of some operands, or `None` for a trap.
type Reference = Box<dyn Fn([u128; 3]) -> Option<u128>>;

pub struct Form {
    /// The instruction, without its operands.
    pub text: String,
    pub params: Vec<&'static str>,
    pub result: &'static str,
    pub host: Reference,
}

impl Form {
    pub fn opcode(&self) -> &str {
        self.text.split([' ', '.']).next().unwrap()
    }
}

macro_rules! conversions {
    ($add:ident, $float:ident, $read:ident, $($int:ident $ty:literal $sign:literal),*) => {$(
        let (name, sign) = (stringify!($float), $sign);
        let from = |[x, ..]: [u128; 3]| Some((x as $int as $float).to_bits().into());
        $add(&format!("fcvt_from_{sign}int.{name}"), &[$ty], name, Box::new(from));
        let saturating = move |[x, ..]: [u128; 3]| Some($read(x) as $int as u128);
        $add(&format!("fcvt_to_{sign}int_sat.{}", $ty), &[name], $ty, Box::new(saturating));
        let trapping = move |[x, ..]: [u128; 3]| {
            let whole = f64::from($read(x)).trunc();
            let end = 2.0 * ($int::MAX / 2 + 1) as f64;
            ($int::MIN as f64..end).contains(&whole).then_some(whole as $int as u128)
        };
        $add(&format!("fcvt_to_{sign}int.{}", $ty), &[name], $ty, Box::new(trapping));
    )*};
}

macro_rules! forms {
    ($function:ident, $float:ident, $convert:literal, $other:ident) => {
        #[allow(clippy::useless_conversion, reason = "it serves both formats")]
        pub fn $function() -> Vec<Form> {
            use std::cmp::Ordering::{Equal, Greater, Less};
            let (name, read) = (stringify!($float), |bits| $float::from_bits(bits as _));
            let mut forms = Vec::new();
            let mut add = |text: &str, params: &[&'static str], result, host: Reference| {
                let (text, params) = (text.into(), params.to_vec());
                forms.push(Form { text, params, result, host });
            };
            let arithmetic: [(_, _, fn([$float; 3]) -> $float); _] = [
                ("fadd", 2, |[x, y, _]| x + y),
                ("fsub", 2, |[x, y, _]| x - y),
                ("fmul", 2, |[x, y, _]| x * y),
                ("fdiv", 2, |[x, y, _]| x / y),
                ("sqrt", 1, |[x, ..]| x.sqrt()),
                ("fma", 3, |[x, y, z]| x.mul_add(y, z)),
                ("ceil", 1, |[x, ..]| x.ceil()),
                ("floor", 1, |[x, ..]| x.floor()),
                ("trunc", 1, |[x, ..]| x.trunc()),
                ("nearest", 1, |[x, ..]| x.round_ties_even()),
                ("fneg", 1, |[x, ..]| -x),
                ("fabs", 1, |[x, ..]| x.abs()),
                ("fcopysign", 2, |[x, y, _]| x.copysign(y)),
                ("fmin", 2, |[x, y, _]| match x.partial_cmp(&y) {
                    Some(_) => std::cmp::min_by(x, y, $float::total_cmp),
                    None => $float::NAN,
                }),
                ("fmax", 2, |[x, y, _]| match x.partial_cmp(&y) {
                    Some(_) => std::cmp::max_by(x, y, $float::total_cmp),
                    None => $float::NAN,
                }),
            ];
            for (opcode, count, host) in arithmetic {
                let host = move |bits: [u128; 3]| Some(host(bits.map(read)).to_bits().into());
                add(opcode, &[name; 3][..count], name, Box::new(host));
            }
            let (lt, eq, gt) = (Some(Less), Some(Equal), Some(Greater));
            for (cond, opposite, relations) in [
                ("ord", "uno", vec![lt, eq, gt]),
                ("eq", "ne", vec![eq]),
                ("one", "ueq", vec![lt, gt]),
                ("lt", "uge", vec![lt]),
                ("le", "ugt", vec![lt, eq]),
                ("gt", "ule", vec![gt]),
                ("ge", "ult", vec![gt, eq]),
            ] {
                for (cond, wanted) in [(cond, true), (opposite, false)] {
                    let relations = relations.clone();
                    let host = move |[x, y, _]: [u128; 3]| {
                        Some((relations.contains(&read(x).partial_cmp(&read(y))) == wanted).into())
                    };
                    add(&format!("fcmp {cond}"), &[name; 2], "i8", Box::new(host));
                }
            }
            let convert = move |[x, ..]: [u128; 3]| Some((read(x) as $other).to_bits().into());
            add($convert, &[name], stringify!($other), Box::new(convert));
            conversions!(add, $float, read,
                i8 "i8" "s", i16 "i16" "s", i32 "i32" "s", i64 "i64" "s", i128 "i128" "s",
                u8 "i8" "u", u16 "i16" "u", u32 "i32" "u", u64 "i64" "u", u128 "i128" "u");
            forms
        }
    };
}

forms!(single, f32, "fpromote.f64", f64);
forms!(double, f64, "fdemote.f32", f32);
