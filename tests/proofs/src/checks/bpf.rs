//! The model of BPF agrees with the interpreter.

use anyhow::{Context, Result, ensure};
use clif_bpf::Config;
use cranelift_bpf_asm::*;
use cranelift_bpf_codegen::RelocationTarget;
use cranelift_bpf_interpreter as interpreter;
use fastrand::Rng;

use crate::case::Case;
use crate::model::bpf::{Code, DIVIDE_128, Machine};
use crate::model::path::Path;
use crate::model::world::{MEMORY, World};
use crate::term::{Tape, Term, interesting};

const PROGRAMS: usize = 400;
const RUNS: usize = 8;
const DIVISIONS: usize = 200;
const BUFFER_BYTES: i16 = 16;
/// r9 points to the buffer.
const DATA_REGISTERS: usize = 6;

pub const ALU_OPS: [AluOp; 13] = {
    use AluOp::*;
    [
        Add, Sub, Mul, Div, SDiv, Mod, SMod, Or, And, Xor, Lsh, Rsh, Arsh,
    ]
};

pub const JUMP_CONDS: [JumpCond; 11] = {
    use JumpCond::*;
    [Eq, Ne, Set, Gt, Ge, Lt, Le, SGt, SGe, SLt, SLe]
};

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Any instruction but a call or an exit. A jump skips `skip` slots.
fn instruction(rng: &mut Rng, skip: i16) -> Inst {
    let [dst, reg] = [(); 2].map(|()| pick(rng, &Reg::ALL[..DATA_REGISTERS]));
    let imm = Operand::Imm(interesting(rng, 32) as i32);
    let src = pick(rng, &[Operand::Reg(reg), imm]);
    let width = pick(rng, &[Width::W32, Width::W64]);
    let size = pick(rng, &[Size::B, Size::H, Size::W, Size::DW]);
    let (base, start) = pick(rng, &[(Reg::R9, 0), (Reg::R10, -BUFFER_BYTES)]);
    let (offset, aligned) = (start + rng.i16(0..=8), start + 8 * rng.i16(0..2));
    let atomic = pick(
        rng,
        &[
            AtomicAluOp::Add,
            AtomicAluOp::Or,
            AtomicAluOp::And,
            AtomicAluOp::Xor,
        ],
    );
    match rng.u32(..17) {
        0 => Inst::Neg { width, dst },
        1 => Inst::Mov { width, dst, src },
        2 => {
            use SignExtension::*;
            let extension = pick(
                rng,
                &[From8To32, From16To32, From8To64, From16To64, From32To64],
            );
            Inst::MovSx {
                extension,
                dst,
                src: reg,
            }
        }
        3 => Inst::Swap {
            kind: pick(
                rng,
                &[SwapKind::ToLittle, SwapKind::ToBig, SwapKind::Always],
            ),
            size: pick(rng, &[SwapSize::H, SwapSize::W, SwapSize::DW]),
            dst,
        },
        4 => Inst::LoadImm64 {
            dst,
            imm: WideImm::Value(interesting(rng, 64) as u64),
        },
        5 => Inst::Load {
            size,
            dst,
            base,
            offset,
        },
        6 => {
            let size = pick(rng, &[NarrowSize::B, NarrowSize::H, NarrowSize::W]);
            Inst::LoadSx {
                size,
                dst,
                base,
                offset,
            }
        }
        7 => Inst::Store {
            size,
            base,
            offset,
            src,
        },
        8 => {
            use AtomicOp::*;
            let op = pick(
                rng,
                &[Modify(atomic), Fetch(atomic), Exchange, CompareExchange],
            );
            Inst::Atomic {
                op,
                width,
                base,
                offset: aligned,
                src: reg,
            }
        }
        9 => pick(
            rng,
            &[
                Inst::Jump { offset: skip },
                Inst::JumpLong {
                    offset: skip.into(),
                },
            ],
        ),
        10..=12 => Inst::JumpIf {
            cond: pick(rng, &JUMP_CONDS),
            width,
            lhs: dst,
            rhs: src,
            offset: skip,
        },
        _ => Inst::Alu {
            op: pick(rng, &ALU_OPS),
            width,
            dst,
            src,
        },
    }
}

/// Takes the buffer in r1, and leaves its registers and its frame behind the buffer's first bytes.
fn program(rng: &mut Rng) -> Vec<Inst> {
    let mov = |dst, src| Inst::Mov {
        width: Width::W64,
        dst,
        src: Operand::Reg(src),
    };
    let store = |base, offset, src| Inst::Store {
        size: Size::DW,
        base,
        offset,
        src: Operand::Reg(src),
    };
    let load = |dst, base, offset| Inst::Load {
        size: Size::DW,
        dst,
        base,
        offset,
    };
    let mut insts = vec![
        mov(Reg::R9, Reg::R1),
        load(Reg::R0, Reg::R9, 0),
        mov(Reg::R1, Reg::R2),
    ];
    insts.extend([store(Reg::R10, -8, Reg::R3), store(Reg::R10, -16, Reg::R4)]);
    let mut body: Vec<Inst> = Vec::new();
    for _ in 0..8 {
        let skipped = &body[..rng.usize(..=body.len().min(3))];
        let skip = skipped.iter().map(Inst::slots).sum::<usize>() as i16;
        body.insert(0, instruction(rng, skip));
    }
    insts.extend(body);
    insts.extend([load(Reg::R6, Reg::R10, -8), load(Reg::R7, Reg::R10, -16)]);
    insts.extend(
        (0..)
            .zip(&Reg::ALL[..8])
            .map(|(n, &reg)| store(Reg::R9, BUFFER_BYTES + 8 * n, reg)),
    );
    insts.push(Inst::Exit);
    insts
}

/// Runs code that takes a buffer in one argument, in the model and in the interpreter.
fn compare(
    name: &str,
    insts: &[Inst],
    endianness: Endianness,
    pointer: usize,
    runs: usize,
    rng: &mut Rng,
) -> Result<()> {
    let size = BUFFER_BYTES as u64 + 64;
    let code = Code {
        name: name.into(),
        bytes: encode(insts, endianness),
        relocations: Vec::new(),
        frame_size: BUFFER_BYTES as u32,
    };
    let args: Vec<Term> = (0..5)
        .map(|index| Term::variable("register", index, 64))
        .collect();
    let mut world = World::new("garbage", endianness);
    let mut model = Machine {
        case: &Case::parse("function %f() {}")?,
        functions: &[code],
        world: &mut world,
    };
    let (end, r0) = model.run(0, Path::start(), &args)?;
    let bytes = (0..size).map(|offset| world.peek(&end, args[pointer] + Term::word(offset)));
    let tape = Tape::new(
        &[world.is_defined, r0]
            .into_iter()
            .chain(bytes)
            .collect::<Vec<_>>(),
    );

    let mut machine = interpreter::Machine::new(endianness);
    let program = machine.load(insts, 0)?;
    for _ in 0..runs {
        let before: Vec<u8> = (0..size).map(|_| interesting(rng, 8) as u8).collect();
        let mut values = [(); 5].map(|()| interesting(rng, 64) as u64);
        values[pointer] = machine.memory_mut().allocate(before.clone());
        let mut expected = vec![1, machine.run(program, &values)?.into()];
        let after = machine.memory().read(values[pointer], before.len() as _)?;
        expected.extend(after.iter().map(|&byte| u128::from(byte)));
        let modelled = tape.run(|name, args, _| match name {
            "register" => values[args[0] as usize].into(),
            MEMORY => before[args[1] as usize - values[pointer] as usize].into(),
            _ => 0,
        });
        let listing = || {
            insts
                .iter()
                .map(|inst| format!("\n    {inst}"))
                .collect::<String>()
        };
        ensure!(
            modelled == expected,
            "the model of BPF is wrong for {endianness:?}, {values:x?}:{}",
            listing()
        );
    }
    Ok(())
}

pub fn random_programs(seed: u64) -> Result<usize> {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..PROGRAMS {
        let endianness = pick(&mut rng, &[Endianness::Little, Endianness::Big]);
        compare("random", &program(&mut rng), endianness, 0, RUNS, &mut rng)?;
    }
    Ok(PROGRAMS * RUNS)
}

/// The contract that the model puts in place of the routine is what the routine does.
pub fn division_routine() -> Result<usize> {
    let case = Case::parse(
        "function %f(i128) -> i128 {\nblock0(v0: i128):\n v1 = udiv v0, v0\n return v1\n}",
    )?;
    let (mut rng, configs) = (Rng::with_seed(0), Config::every_level());
    for config in &configs {
        let compiled = case.compile(*config)?;
        let called = compiled[0].relocations.first().map(|call| &call.target);
        ensure!(
            called == Some(&RelocationTarget::Function(1)),
            "i128 division calls no routine"
        );
        let routine = compiled
            .get(1)
            .filter(|routine| routine.name == DIVIDE_128)
            .context("the routine's name")?;
        compare(
            DIVIDE_128,
            &routine.insts,
            config.endianness,
            4,
            DIVISIONS,
            &mut rng,
        )?;
    }
    Ok(configs.len() * DIVISIONS)
}
