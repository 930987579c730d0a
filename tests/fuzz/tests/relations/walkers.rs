//! Nests of loops that move several cursors by uneven steps, and so are widened.

use fastrand::Rng;

use crate::formula::{sized, vary};
use crate::statements::{DATA, Family, Program, STIR, Statement, parse};
use crate::table;

const SEEDS: std::ops::Range<u64> = 0..1_500;
const MOST_DEPTH: u32 = 2;

/// What comes before a loop, its test, and the ways in which a turn may end.
type Shape = (&'static str, &'static str, &'static [&'static str]);

const LOOPS: &[Shape] = &[
    ("x 0", "slt x N", &["x iadd x 1", "x iadd x 3"]),
    (
        "b umin b N; x 1",
        "ult x b",
        &["x iadd x 2", "x iadd x iadd band a 3 1"],
    ),
    ("b smin b N; x 0", "slt iadd x 1 b", &["x iadd x 1"]),
    (
        "x umin b N",
        "sge x 2",
        &["x isub x 2", "x isub x iadd band a 7 1"],
    ),
    ("c 0", "slt c N", &["c iadd c 1"]),
    ("c 0", "ne c N", &["c iadd c 1"]),
    (
        "x 0; y 0",
        "band slt x N slt y 20",
        &["x iadd x 1", "y iadd y 1"],
    ),
    (
        "x 0; y umin b N",
        "ult x y",
        &[
            "x iadd iadd x udiv isub y x 2 1",
            "y iadd x udiv isub y x 2",
        ],
    ),
    ("x 0; y N", "sle x y", &["x iadd x 1", "y isub y 1"]),
];

/// These leave the outer loop's cursor alone, or go on with it.
const INNER_LOOPS: &[Shape] = &[
    ("", "slt x 24", &["x iadd x 1"]),
    ("", "sgt y 0", &["y iadd y -1"]),
    ("z 0", "ult z band b 7", &["z iadd z 1; y iadd y 1"]),
    ("z 1", "slt iadd x z 20", &["z iadd z 1"]),
];

/// A test, if it has one, and what is then set.
const CHANGES: &[&str] = &[
    "ne y N ? y iadd y 1",
    "ne y 0 ? y isub y 1",
    "slt z N ? z iadd z 2",
    "sgt z -N ? z iadd z -1",
    "ule band a 15 isub N y ? y iadd y band a 15",
    "ule iadd z band a 7 N ? z iadd z band a 7",
    "slt z y ? z y",
    "y iadd y 1",
    "y iadd y 4",
    "y iadd z 1",
    "z x",
    "z -1",
    "z if eq z 0 1 0",
    "sgt z 0 ? x iadd x z",
    "x iadd x band a 3",
    "z if ult band a 3 2 3 -1",
];

const CHECKS: &[&str] = &["sle y N", "slt z x", "ult x N", "sge z 0", "ne y 0"];

const INDICES: &[&str] = &["x", "y", "z", "iadd x y", "isub x z", "iadd y -1"];

/// A loop with many spoiled words seldom ends.
fn perhaps_varied(text: &str, random: &mut Rng) -> String {
    match random.u8(..4) {
        0 => vary(text, random),
        _ => sized(text, random),
    }
}

fn on_data(sides: [Vec<Statement>; 2]) -> Vec<Statement> {
    let mut all = parse(STIR);
    all.push(Statement::If(DATA.into(), sides));
    all
}

fn nest(random: &mut Rng, depth: u32) -> Vec<Statement> {
    let &(start, test, ends) = random
        .choice(if depth > 1 { INNER_LOOPS } else { LOOPS })
        .unwrap();
    let ends = [(); 2].map(|()| *random.choice(ends).unwrap()).join(" | ");
    let text = perhaps_varied(
        &format!("{start} | {test} | {ends}").replace(';', " ;"),
        random,
    );
    let parts = Vec::from_iter(text.split('|'));
    let mut body =
        Vec::from_iter((0..random.u32(2..5) / depth).flat_map(|_| step(random, depth, test)));
    body.extend(on_data([parts[2], parts[3]].map(parse)));
    let mut all = parse(parts[0]);
    let test = match depth > 1 && random.bool() {
        true => format!("band {} {DATA}", parts[1]),
        false => parts[1].into(),
    };
    all.push(Statement::While(test, body));
    all
}

/// It seldom changes what the loop's `test` reads.
fn step(random: &mut Rng, depth: u32, test: &str) -> Vec<Statement> {
    let change = |random: &mut Rng| {
        let is_free = random.u8(..8) == 0;
        let spares_test = |change: &&&str| {
            let letter = change.rsplit("? ").next().unwrap().split(' ').next();
            is_free || test.split(' ').all(|it| Some(it) != letter)
        };
        let changes = Vec::from_iter(CHANGES.iter().filter(spares_test));
        let text = perhaps_varied(random.choice(changes).unwrap(), random);
        match text.split_once('?') {
            Some((test, rest)) => vec![Statement::If(test.into(), [parse(rest), Vec::new()])],
            None => parse(&text),
        }
    };
    match random.u8(..10) {
        0 if depth < MOST_DEPTH => nest(random, depth + 1),
        1 if random.bool() => {
            let read = vec![Statement::Read(random.choice(INDICES).unwrap().to_string())];
            match random.choice(CHECKS).filter(|_| random.bool()) {
                Some(check) => vec![Statement::If(vary(check, random), [read, Vec::new()])],
                None => read,
            }
        }
        2 | 3 => vec![Statement::Read(format!(
            "band {} 7",
            random.choice(INDICES).unwrap()
        ))],
        _ => on_data([change(random), change(random)]),
    }
}

#[derive(Debug)]
struct Nests;

impl Family for Nests {
    fn body(random: &mut Rng) -> Vec<Statement> {
        let mut body = Vec::from_iter((0..1 + random.u8(..5) / 4).flat_map(|_| nest(random, 1)));
        body.push(Statement::Read("band iadd x iadd y z 7".into()));
        body
    }

    /// A number that is to be forgotten and masked gets this bit.
    fn is_changed(passes: &[(&str, String)]) -> bool {
        (passes.iter()).any(|it| it.0 == "accesses" && it.1.contains("iconst.i32 0x4000_0000"))
    }
}

#[test]
fn a_widened_loop_keeps_its_numbers_and_its_turns() {
    crate::check_all(SEEDS, table::check::<Program<Nests>>);
}

/// `x - y` is read only where `y` is small, and it grows when a `y` that is not is set back.
#[derive(Debug)]
struct Lagging;

impl Family for Lagging {
    fn body(_: &mut Rng) -> Vec<Statement> {
        parse(&format!(
            "x band b 3; y x; c 0; while band slt c 12 band ult x 100 ult y 100;
                 when sle y 5; read isub x y; end;
                 {STIR}; when {DATA}; x iadd x 1; y iadd y 1; else; y 5; end;
                 c iadd c 1;
             end"
        ))
    }

    fn is_changed(_: &[(&str, String)]) -> bool {
        true
    }
}

#[test]
fn an_induction_does_not_take_one_turns_check_for_every_turns() {
    crate::check_all(0..100, table::check::<Program<Lagging>>);
}
