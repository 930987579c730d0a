//! `cranelift_bpf::build`, in the interpreter.

use cranelift_bpf::btf::{self, Btf, Composite, Member};
use cranelift_bpf::build::Shape::{Bytes, S8, Text, U16, U32, U64};
use cranelift_bpf::build::{Body, Operands};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{Arch, Endianness};

use crate::support::{assert_refused, define_text, new_module};

const TRAP: TrapCode = TrapCode::unwrap_user(5);

/// The result and the trace for each argument, which must be the same with and without the optimiser.
fn outcomes<R: Operands>(args: &[u64], fill: impl Fn(&mut Body, Value) -> R) -> Vec<(i64, String)> {
    let [optimised, plain] = [true, false].map(|optimises| {
        let mut module =
            BpfModule::new(BpfIsa::for_target(Target::default()).with_optimisation(optimises));
        let id = module
            .function("f", &[I64], &[I64], |b, args| fill(b, args[0]))
            .unwrap();
        module.set_trap_value(id, -1).unwrap();
        let compiled = module.finish().unwrap();
        let mut instance = compiled.interpreter().unwrap();
        let run = |&arg| {
            (
                instance.run("f", &[arg]).unwrap() as i64,
                instance.machine().take_trace().join(" "),
            )
        };
        Vec::from_iter(args.iter().map(run))
    });
    assert_eq!(optimised, plain);
    optimised
}

fn results<R: Operands>(args: &[u64], fill: impl Fn(&mut Body, Value) -> R) -> Vec<i64> {
    outcomes(args, fill).into_iter().map(|it| it.0).collect()
}

#[test]
fn loops_go_round_and_are_left() {
    let sum_of_odd_below_seven = |b: &mut Body, count| {
        let sum = b.variable(0);
        b.repeat(count, |b, index| {
            let (is_odd, is_small) = (
                b.ins().band_imm_u(index, 1),
                b.test(index, IntCC::UnsignedLessThan, 7),
            );
            b.break_unless(is_small);
            b.if_else(is_odd, |_| (), Body::next_round);
            let old = b.value(sum);
            let new = b.ins().iadd(old, index);
            b.assign(sum, new);
        });
        sum
    };
    assert_eq!(
        results(&[0, 2, 4, 100], sum_of_odd_below_seven),
        [0, 1, 4, 9]
    );
    let round_down = |b: &mut Body, start| {
        let number = b.variable(start);
        b.while_(
            |b| b.test(number, IntCC::UnsignedGreaterThan, 9),
            |b| {
                let old = b.value(number);
                let new = b.ins().ushr_imm_u(old, 1);
                b.assign(number, new);
            },
        );
        number
    };
    assert_eq!(results(&[3, 100], round_down), [3, 6]);
}

#[test]
fn temporaries_share_the_stack_though_their_addresses_escape() {
    let mut module = new_module();
    module
        .program("main", "xdp", |b| {
            for _ in 0..3 {
                b.scope(|b| {
                    let buffer = b.temporary(Bytes(400));
                    let hidden = b.opaque(buffer.address());
                    b.helper(Helper::GetCurrentComm, (hidden, 400));
                });
            }
        })
        .unwrap();
    assert_eq!(module.finish().unwrap().functions()[0].frame_size, 400);
}

#[test]
fn cleanups_run_inside_out_on_every_way_out_and_see_memory_as_it_is() {
    let found = outcomes(&[0, 1, 2, 3, 4], |b, way| {
        let cell = b.temporary(U32);
        b.on_trap(|b, trap| _ = b.printk("trap %d", trap.code));
        let say = |name: &'static str| {
            move |b: &mut Body| {
                let number = b.get(cell, "");
                b.printk("%s %d", (name, number));
            }
        };
        b.defer(say("outer"), |b| {
            b.repeat(2, |b, _| {
                b.defer(say("inner"), |b| {
                    b.add(cell, "", 1);
                    let [returns, breaks, skips, traps] =
                        [1, 2, 3, 4].map(|it| b.test(way, IntCC::Equal, it));
                    b.exit_if(returns, 7);
                    b.if_(breaks, Body::break_);
                    b.if_(skips, Body::next_round);
                    b.ins().trapnz(traps, TRAP);
                    b.set(cell, "", 10);
                });
            });
        });
    });
    let expected = [
        (0, "inner 10 inner 10 outer 10"),
        (7, "inner 1 outer 1"),
        (0, "inner 1 outer 1"),
        (0, "inner 1 inner 2 outer 2"),
        (-1, "inner 1 outer 1 trap 5"),
    ];
    assert_eq!(
        found,
        expected.map(|(result, trace)| (result, trace.to_owned()))
    );
}

#[test]
fn a_handler_tells_the_two_traps_of_a_division_apart_in_any_callee() {
    for (ty, inline) in [I8, I32, I64, I128]
        .into_iter()
        .flat_map(|ty| [(ty, true), (ty, false)])
    {
        let found = outcomes(&[0, u64::MAX, 1], |b, divisor| {
            let divide = b
                .module
                .function("divide", &[I64], &[I64, I64], |b, args| {
                    let y = match ty {
                        I64 => args[0],
                        I128 => b.ins().sextend(ty, args[0]),
                        _ => b.ins().ireduce(ty, args[0]),
                    };
                    let one = b.ins().bor_imm_u(y, 1);
                    let least = b.ins().ishl_imm_u(one, i64::from(ty.bits() - 1));
                    b.at_line("a", 3, "");
                    let quotient = b.ins().sdiv(least, y);
                    (b.ins().icmp(IntCC::Equal, quotient, least), 9)
                })
                .unwrap();
            b.module.set_inline(divide, inline).unwrap();
            b.on_trap(|b, trap| _ = b.printk("%d at %d", (trap.code, trap.line)));
            let both = b.call(divide, divisor);
            b.ins().iadd(both[0], both[1])
        });
        let at = |code: TrapCode| (-1, format!("{} at 3", code.as_raw()));
        assert_eq!(
            found,
            [
                at(TrapCode::INTEGER_DIVISION_BY_ZERO),
                at(TrapCode::INTEGER_OVERFLOW),
                (10, String::new())
            ]
        );
    }
}

#[test]
fn a_scope_with_no_trap_costs_nothing_and_needs_no_trap_value() {
    let listing = |is_scoped| {
        let mut module = new_module();
        module
            .program("main", "freplace/other", |b| match is_scoped {
                true => b.defer(|b| _ = b.now(), |b| b.pid()),
                false => (b.pid(), b.now()).0,
            })
            .unwrap();
        let compiled = module.finish().unwrap();
        compiled.listing(&compiled.functions()[0])
    };
    assert_eq!(listing(true), listing(false));
}

#[test]
fn a_malformed_scope_is_refused() {
    for (cleanup, body, cause) in [
        ("return v0", "return v0", "cannot return"),
        ("jump block2", "trap user1", "share no block"),
        ("trap user1", "return v1", "only a scope's cleanup"),
    ] {
        let mut module = new_module();
        let text = format!(
            "function %f(i64) -> i64 {{\nfn0 = %enter_scope() -> i64\nblock0(v0: i64):\nv1 = call fn0()\n\
             brif v1, block1, block2\nblock1:\n{cleanup}\nblock2:\n{body}\n}}"
        );
        define_text(&mut module, &text).unwrap();
        assert_refused(module.finish(), &[cause]);
    }
}

#[test]
fn text_is_printed_and_compared() {
    let found = outcomes(&[0], |b, _| {
        let (text, byte) = (b.temporary(Text(8)), b.ins().iconst(I8, -3));
        let needed = b.snprintf(text, "%d|%lu|%s|%c", (byte, 7, "abc", b'z'));
        let tests = [
            b.text_equals(text, "-3|7|ab"),
            b.text_equals(text, "-3|7"),
            b.starts_with(text, "-3|7"),
            b.starts_with(text, "-3|7|abc|z"),
        ];
        b.printk(
            "%s %d%d%d%d",
            (text, tests[0], tests[1], tests[2], tests[3]),
        );
        let [same, later, shorter] = ["-3|7|ab", "-3|8", "-3"].map(|other| {
            let other = b.string(other);
            b.compare_text(text, other)
        });
        b.printk("%d %d %d", (same, later, shorter));
        needed
    });
    assert_eq!(found, [(11, "-3|7|ab 1010 0 -1 124".to_owned())]);
}

#[test]
fn a_mistake_is_named_with_its_function_and_line() {
    type Mistake = fn(&mut Body);
    let mistakes: [(&str, Mistake, &str); 12] = [
        (
            "xdp",
            |b| _ = b.printk("%d %d", 1),
            "2 conversions and 1 arguments",
        ),
        ("xdp", |b| _ = b.printk("%f", 1), "no conversion `%f`"),
        ("xdp", |b| _ = b.printk("%sx", "a"), "no conversion `%sx`"),
        (
            "xdp",
            |b| _ = b.context_field("date"),
            "the nearest is `data`",
        ),
        ("xdp", |b| b.break_(), "no loop"),
        ("xdp", |b| b.exit((1, 2)), "2 results"),
        ("xdp", |b| _ = b.argument(0), "is no probe"),
        ("kretprobe/f", |b| _ = b.argument(0), "gone by the return"),
        ("ksyscall/read", |b| _ = b.argument(6), "only six"),
        ("fexit/f", |b| _ = b.result(), "set_kernel_types"),
        (
            "kprobe/f",
            |b| _ = b.read(0, "task_struct", "pid"),
            "set_kernel_types",
        ),
        (
            "xdp",
            |b| {
                let (map, key) = (
                    b.module.map("m", MapType::Hash, U32, U64, 1).unwrap(),
                    b.temporary(U16),
                );
                b.lookup(map, key);
            },
            "has 4 bytes, and this one has 2",
        ),
    ];
    for (section, mistake, cause) in mistakes {
        let built = new_module().program("main", section, |b| {
            b.at_line("tool.x", 4, "");
            mistake(b);
        });
        assert_refused(built, &["`main`", "tool.x:4", cause]);
    }
    assert_refused(
        new_module().program("main", "usdt", |_| ()),
        &["set_libbpf_version"],
    );
}

#[test]
fn a_socket_buffer_has_its_fields_and_a_map_gets_missing_keys() {
    let mut module = new_module();
    let counts = module.map("counts", MapType::Hash, U32, U64, 4).unwrap();
    module
        .program("main", "tc", |b| {
            let (length, interface) = (b.context_field("len"), b.context_field("ifindex"));
            let count = b.lookup_or_insert(counts, interface);
            b.exit_unless(count, 2);
            b.add(count, "", length);
            let (total, (start, _)) = (b.get(count, ""), b.packet());
            b.set_context_field("mark", total);
            b.store_network(U16, start, 0, total);
            b.load_network(S8, start, 1)
        })
        .unwrap();
    let compiled = module.finish().unwrap();
    let (mut instance, mut packet) = (compiled.interpreter().unwrap(), Packet::new(vec![0; 200]));
    let verdicts = [(); 2].map(|()| instance.run_skb("main", &mut packet).unwrap() as i32);
    assert_eq!(
        (verdicts, packet.mark, &packet.data[..2]),
        ([-56, -112], 400, &[1, 144][..])
    );
}

/// The offsets are those of each machine's `struct pt_regs`: the first argument, the stack pointer,
/// and then the first argument on the stack with its distance from that.
#[test]
fn each_machine_has_its_arguments_in_its_own_places() {
    for (arch, first, stack_pointer, (index, distance)) in [
        (Arch::X86_64, 14, 19, (6, 1)),
        (Arch::Arm64, 0, 31, (8, 0)),
        (Arch::Riscv64, 10, 2, (8, 0)),
        (Arch::S390x, 5, 18, (5, 20)),
        (Arch::Ppc64, 3, 1, (8, 12)),
    ] {
        let mut module = BpfModule::for_target(Target::default().with_arch(arch));
        module.set_libbpf_version(1, if arch == Arch::Arm64 { 1 } else { 7 });
        for (name, last) in [
            ("uprobe", index),
            ("ksyscall", 5),
            ("usdt", 11),
            ("fentry", 9),
        ] {
            module
                .program(name, name, |b| {
                    let (first, last) = (b.argument(0), b.argument(last));
                    let high = b.ins().ishl_imm_u(first, 8);
                    b.ins().bor(high, last)
                })
                .unwrap();
        }
        let compiled = module.finish().unwrap();
        let mut instance = compiled.interpreter().unwrap();
        let (mut stack, mut registers) = ([0; 32], [0u64; 40]);
        stack[distance] = 2;
        (registers[first], registers[stack_pointer]) = (1, instance.user_words(&stack));
        let bytes = registers.map(if arch == Arch::S390x {
            u64::to_be_bytes
        } else {
            u64::to_le_bytes
        });
        let context = instance.machine().memory_mut().allocate(bytes.concat());
        assert_eq!(instance.run("uprobe", &[context]).unwrap(), 0x102, "{arch}");

        let args = Vec::from_iter(1..=12);
        let found = ["uprobe", "ksyscall", "usdt", "fentry"]
            .map(|name| instance.run_probe(name, &args).unwrap());
        assert_eq!(found, [0x101 + index as u64, 0x106, 0x10c, 0x10a], "{arch}");
    }
}

#[test]
fn a_field_is_read_wherever_and_however_wide_another_kernel_has_it() {
    let kernel = |name: &str, bytes, shift| {
        let mut types = Btf::new();
        let (number, int) = (types.signed(bytes), types.signed(4));
        let bits = Member {
            bit_offset: 64 + shift,
            bitfield_size: 5,
            ..Member::new("bits", int, 0)
        };
        let members = vec![Member::new(name, number, 0), bits];
        let inner = types.add(btf::Type::Struct(Composite {
            name: "inner".into(),
            size: 16,
            members,
        }));
        let (pointer, padding) = (types.pointer(inner), types.array(int, shift));
        types
            .structure("outer", &[("padding", padding), ("next", pointer)])
            .unwrap();
        types
    };
    for order in [Endianness::Little, Endianness::Big] {
        let mut module = BpfModule::for_target(Target::default().with_endianness(order));
        module.set_kernel_types(kernel("new", 4, 1));
        for (name, path) in [("renamed", "next->new|old"), ("bits", "next->bits")] {
            module
                .function(name, &[I64], &[I64], |b, args| {
                    b.read(args[0], "outer", path)
                })
                .unwrap();
        }
        let compiled = module.finish().unwrap();
        for (name, bytes, shift) in [("new", 4, 1), ("old", 2, 14), ("old", 8, 27)] {
            let kernel = kernel(name, bytes, shift);
            let mut instance = compiled.interpreter_for(&kernel).unwrap();
            let fields = [
                (&*format!("next->{name}"), (-300).into()),
                ("next->bits", (-7).into()),
            ];
            let outer = instance.kernel_struct("outer", &fields).unwrap();
            let found = [("renamed", outer), ("bits", outer), ("bits", 0)]
                .map(|(name, at)| instance.run(name, &[at]).unwrap() as i64);
            assert_eq!(found, [-300, -7, 0]);
        }
    }
}
