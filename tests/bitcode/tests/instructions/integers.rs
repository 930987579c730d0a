//! Every operation on integers, at every width.

use anyhow::Result;
use cranelift_bpf::Endianness;

use crate::{Random, bytes_of, compile_for};

#[derive(Clone, Copy)]
struct Width(u32);

impl Width {
    fn mask(self) -> u128 {
        u128::MAX >> (128 - self.0)
    }

    fn signed(self, x: u128) -> i128 {
        (x << (128 - self.0)) as i128 >> (128 - self.0)
    }

    fn greatest(self) -> i128 {
        (self.mask() >> 1) as i128
    }

    fn bytes(self) -> usize {
        self.0.div_ceil(8) as usize
    }

    fn holds(self, x: Option<u128>) -> bool {
        x.is_some_and(|x| x <= self.mask())
    }

    fn holds_signed(self, x: Option<i128>) -> bool {
        x.is_some_and(|x| self.signed(x as u128) == x)
    }

    fn clamp(self, x: i128) -> u128 {
        x.clamp(!self.greatest(), self.greatest()) as u128
    }

    fn funnel_left(self, high: u128, low: u128, count: u32) -> u128 {
        high.unbounded_shl(count) | low.unbounded_shr(self.0 - count)
    }

    fn edges(self) -> [u128; 7] {
        let (mask, sign) = (self.mask(), 1 << (self.0 - 1));
        [0, 1, 3, u128::from(self.0 - 1), sign - 1, sign, mask].map(|it| it & mask)
    }
}

/// The result for `%x`, `%y` and `%z`, or `None` where LLVM gives it no meaning.
type Meaning = Box<dyn Fn(u128, u128, u128) -> Option<u128>>;

/// Instructions that compute `%r`, where `iN` is the operands' type, and the width of `%r`.
struct Case(String, u32, Meaning);

fn cases(w: Width) -> Vec<Case> {
    let (bits, s) = (w.0, move |x| w.signed(x));
    let count = move |y: u128| (y < bits.into()).then_some(y as u32);
    let divides = move |x, y| (y != 0 && (s(x), s(y)) != (!w.greatest(), -1)).then_some(());
    let mut all = Vec::new();
    macro_rules! case {
        ($width:expr, $text:literal, |$x:pat_param, $y:pat_param, $z:pat_param| $meaning:expr) => {
            let meaning = move |$x: u128, $y: u128, $z: u128| Some($meaning);
            all.push(Case(format!($text), $width, Box::new(meaning)));
        };
    }
    macro_rules! each {
        ($width:expr, $before:literal $after:literal, |$x:ident, $y:ident| $($name:literal => $meaning:expr,)*) => {$(
            let text = concat!($before, $name, $after);
            case!($width, "{text}", |$x, $y, _| $meaning);
        )*};
    }
    each!(bits, "%r = " " iN %x, %y", |x, y|
        "add" => x.wrapping_add(y),
        "sub" => x.wrapping_sub(y),
        "mul" => x.wrapping_mul(y),
        "udiv" => x.checked_div(y)?,
        "urem" => x.checked_rem(y)?,
        "sdiv" => divides(x, y).map(|()| (s(x) / s(y)) as u128)?,
        "srem" => divides(x, y).map(|()| (s(x) % s(y)) as u128)?,
        "shl" => x << count(y)?,
        "lshr" => x >> count(y)?,
        "ashr" => (s(x) >> count(y)?) as u128,
        "and" => x & y,
        "or" => x | y,
        "xor" => x ^ y,
    );
    each!(1, "%r = icmp " " iN %x, %y", |x, y|
        "eq" => (x == y).into(),
        "ne" => (x != y).into(),
        "ult" => (x < y).into(),
        "ule" => (x <= y).into(),
        "ugt" => (x > y).into(),
        "uge" => (x >= y).into(),
        "slt" => (s(x) < s(y)).into(),
        "sle" => (s(x) <= s(y)).into(),
        "sgt" => (s(x) > s(y)).into(),
        "sge" => (s(x) >= s(y)).into(),
    );
    each!(bits, "%r = call iN @llvm." "(iN %x, iN %y)", |x, y|
        "umin" => x.min(y),
        "umax" => x.max(y),
        "smin" => s(x).min(s(y)) as u128,
        "smax" => s(x).max(s(y)) as u128,
        "uadd.sat" => x.saturating_add(y).min(w.mask()),
        "usub.sat" => x.saturating_sub(y),
        "sadd.sat" => w.clamp(s(x).saturating_add(s(y))),
        "ssub.sat" => w.clamp(s(x).saturating_sub(s(y))),
        "ushl.sat" => x.saturating_mul(1 << count(y)?).min(w.mask()),
        "sshl.sat" => w.clamp((0..count(y)?).fold(s(x), |it, _| it.saturating_mul(2))),
    );
    each!(bits, "%p = call {iN, i1} @llvm." ".with.overflow(iN %x, iN %y)
        %r = extractvalue {iN, i1} %p, 0", |x, y|
        "uadd" => x.wrapping_add(y),
        "ssub" => x.wrapping_sub(y),
        "umul" => x.wrapping_mul(y),
        "smul" => x.wrapping_mul(y),
    );
    each!(1, "%p = call {iN, i1} @llvm." ".with.overflow(iN %x, iN %y)
        %r = extractvalue {iN, i1} %p, 1", |x, y|
        "uadd" => (!w.holds(x.checked_add(y))).into(),
        "usub" => (!w.holds(x.checked_sub(y))).into(),
        "umul" => (!w.holds(x.checked_mul(y))).into(),
        "sadd" => (!w.holds_signed(s(x).checked_add(s(y)))).into(),
        "ssub" => (!w.holds_signed(s(x).checked_sub(s(y)))).into(),
        "smul" => (!w.holds_signed(s(x).checked_mul(s(y)))).into(),
    );
    each!(2, "%r = call i2 @llvm." "(iN %x, iN %y)", |x, y|
        "ucmp" => x.cmp(&y) as i128 as u128,
        "scmp" => s(x).cmp(&s(y)) as i128 as u128,
    );
    each!(bits, "%r = call iN @llvm." "", |x, _y|
        "abs(iN %x, i1 0)" => s(x).unsigned_abs(),
        "ctpop(iN %x)" => x.count_ones().into(),
        "ctlz(iN %x, i1 0)" => (x.leading_zeros() + bits - 128).into(),
        "cttz(iN %x, i1 0)" => x.trailing_zeros().min(bits).into(),
        "bitreverse(iN %x)" => x.reverse_bits() >> (128 - bits),
    );
    if bits.is_multiple_of(16) {
        case!(bits, "%r = call iN @llvm.bswap(iN %x)", |x, _, _| x
            .swap_bytes()
            >> (128 - bits));
    }
    let turn = move |z: u128| (z % u128::from(bits)) as u32;
    let (left, one) = (move |x, y, count| w.funnel_left(x, y, count), 1 % bits);
    case!(
        bits,
        "%r = call iN @llvm.fshl(iN %x, iN %y, iN %z)",
        |x, y, z| left(x, y, turn(z))
    );
    case!(
        bits,
        "%r = call iN @llvm.fshr(iN %x, iN %y, iN %z)",
        |x, y, z| left(x, y, bits - turn(z))
    );
    case!(
        bits,
        "%r = call iN @llvm.fshl(iN %x, iN %x, iN %y)",
        |x, y, _| left(x, x, turn(y))
    );
    case!(
        bits,
        "%r = call iN @llvm.fshl(iN %x, iN %y, iN 1)",
        |x, y, _| left(x, y, one)
    );
    case!(
        bits,
        "%r = call iN @llvm.fshr(iN %x, iN %y, iN 1)",
        |x, y, _| left(x, y, bits - one)
    );
    for to in [1, 5, 8, 24, 32, 33, 64, 100, 128] {
        if to < bits {
            case!(to, "%r = trunc iN %x to i{to}", |x, _, _| x);
        } else if to > bits {
            case!(to, "%r = zext iN %x to i{to}", |x, _, _| x);
            case!(to, "%r = sext iN %x to i{to}", |x, _, _| s(x) as u128);
        }
    }
    let pattern = s(0x8123_4567_89ab_cdef_fedc_ba98_7654_3211);
    case!(bits, "%r = xor iN %x, {pattern}", |x, _, _| x ^ pattern
        as u128);
    case!(
        bits,
        "%r = call signext iN @minus(iN signext %x, iN zeroext %y)",
        |x, y, _| x.wrapping_sub(y)
    );
    case!(
        8,
        "switch iN %x, label %done [iN 0, label %zero  iN -1, label %ones]
         zero: br label %done
         ones: br label %done
         done: %r = phi i8 [7, %entry], [8, %zero], [9, %ones]",
        |x, _, _| if x == 0 {
            8
        } else if x == w.mask() {
            9
        } else {
            7
        }
    );
    all
}

/// Each case stores its result, and that zero-extended, which shows any stray upper bit.
fn source(width: Width, cases: &[Case]) -> String {
    let mut ir = "define internal signext iN @minus(iN signext %x, iN zeroext %y) noinline {
        %r = sub iN %x, %y
        ret iN %r
    }\n"
    .to_owned();
    for (index, Case(text, bits, _)) in cases.iter().enumerate() {
        let widen = if *bits == 128 { "bitcast" } else { "zext" };
        ir += &format!(
            "define void @case{index}(ptr %px, ptr %py, ptr %pz, ptr %exact, ptr %wide) {{
            entry:
                %x = load iN, ptr %px, align 1
                %y = load iN, ptr %py
                %z = load volatile iN, ptr %pz
                {text}
                store i{bits} %r, ptr %exact
                %w = {widen} i{bits} %r to i128
                store i128 %w, ptr %wide
                ret void
            }}\n"
        );
    }
    ir.replace("iN", &format!("i{}", width.0))
}

fn check(order: Endianness, width: Width) -> Result<()> {
    let cases = cases(width);
    let compiled = compile_for(order, &source(width, &cases))?;
    let mut instance = compiled.interpreter()?;
    let mut random = Random(width.0.into());
    let mut any = || {
        let all = u128::from(random.next()) << 64 | u128::from(random.next());
        (all & width.mask()) >> (random.next() % 2 * (random.next() % u64::from(width.0)))
    };
    let mut inputs: Vec<_> = (0..16).map(|_| [any(), any(), any()]).collect();
    for x in width.edges().into_iter().chain([any()]) {
        inputs.extend(width.edges().map(|y| [x, y, y]));
    }
    for (index, Case(text, bits, meaning)) in cases.iter().enumerate() {
        let (name, result) = (format!("case{index}"), Width(*bits));
        // A byte too many would fault.
        let sizes = [
            width.bytes(),
            width.bytes(),
            width.bytes(),
            result.bytes(),
            16,
        ];
        let buffers = sizes.map(|size| instance.machine().memory_mut().allocate(vec![0xa5; size]));
        for &[x, y, z] in &inputs {
            let Some(expected) = meaning(x, y, z) else {
                continue;
            };
            for (buffer, input) in buffers.into_iter().zip([x, y, z]) {
                let bytes = bytes_of(order, input, width.bytes());
                instance.machine().memory_mut().write(buffer, &bytes)?;
            }
            instance.run(&name, &buffers)?;
            for (buffer, size) in buffers.into_iter().zip(sizes).skip(3) {
                assert_eq!(
                    instance.machine().memory().read(buffer, size)?,
                    bytes_of(order, expected & result.mask(), size),
                    "`{text}` on the i{} {x:#x}, {y:#x} and {z:#x}",
                    width.0
                );
            }
        }
    }
    Ok(())
}

#[test]
fn widths_that_fit_a_register() -> Result<()> {
    (1..=64).try_for_each(|bits| check(Endianness::Little, Width(bits)))
}

#[test]
fn widths_that_need_two_registers() -> Result<()> {
    (65..=128).try_for_each(|bits| check(Endianness::Little, Width(bits)))
}

#[test]
fn every_store_size_in_big_endian() -> Result<()> {
    let mut widths = (8..=128).step_by(8).chain([1, 12, 33, 65, 127]);
    widths.try_for_each(|bits| check(Endianness::Big, Width(bits)))
}
