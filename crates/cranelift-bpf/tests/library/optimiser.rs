//! What the optimiser inlines, and what becomes of an inlined function.

use cranelift_bpf::asm::{Inst, NarrowSize};
use cranelift_bpf::build::verdict::XDP_DROP;
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{Bindings, Intrinsic, RelocationKind};

use crate::support::{TRUSTED, call, new_module, program};

/// A program that calls `double`, which keeps its argument in a slot.
fn doubling(linkage: Linkage, adjust: impl FnOnce(&mut BpfModule, FuncId)) -> CompiledModule {
    let mut module = new_module();
    let double = module.declare_function("double", linkage, &signature(&[I64], &[I64]));
    let double = double.unwrap();
    let built = module.build(double, |module, b, params| {
        b.set_srcloc(module.source_location("double.src", 7, 1, "x + x"));
        let variable = b.stack_buffer(8);
        b.ins().store(TRUSTED, params[0], variable, 0);
        let [x, y] = [(); 2].map(|()| b.ins().load(I64, TRUSTED, variable, 0));
        let sum = b.ins().iadd(x, y);
        b.ins().return_(&[sum]);
        Ok(())
    });
    built.unwrap();
    program(&mut module, "main", "raw_tp", |module, b, _| {
        let number = b.call_helper(Helper::KtimeGetNs, &[]);
        call(module, b, double, &[number])
    });
    adjust(&mut module, double);
    module.finish().unwrap()
}

fn makes_a_call(module: &CompiledModule) -> bool {
    let relocations = &module.function("main").unwrap().relocations;
    (relocations.iter()).any(|relocation| relocation.kind == RelocationKind::Call)
}

#[test]
fn a_small_function_is_inlined_with_its_source_line() {
    let module = doubling(Linkage::Local, |_, _| {});
    let main = module.function("main").unwrap();
    assert!(!makes_a_call(&module));
    assert_eq!(main.frame_size, 0);
    let mut lines =
        (main.source_locations.iter()).filter_map(|run| module.source_line(run.location));
    assert!(lines.any(|line| line.text == "x + x"));
}

#[test]
fn an_inlined_function_is_still_found_and_run_by_name() {
    let module = doubling(Linkage::Local, |_, _| {});
    assert!(module.function("double").unwrap().is_inlined);
    assert_eq!(
        module.interpreter().unwrap().run("double", &[21]).unwrap(),
        42
    );
    assert!(
        !module
            .link("double", &Bindings::new())
            .unwrap()
            .bytes()
            .is_empty()
    );
}

#[test]
fn a_function_may_refuse_to_be_inlined() {
    let never = |module: &mut BpfModule, id| module.set_inline(id, false).unwrap();
    assert!(makes_a_call(&doubling(Linkage::Local, never)));
}

#[test]
fn a_global_subprogram_is_inlined_only_if_nothing_may_replace_it() {
    let fixed = |module: &mut BpfModule, id| module.set_replaceable(id, false).unwrap();
    assert!(makes_a_call(&doubling(Linkage::Export, |_, _| {})));
    assert!(!makes_a_call(&doubling(Linkage::Export, fixed)));
}

#[test]
fn a_repeated_difference_is_not_kept_at_the_price_of_a_spill() {
    let mut module = new_module();
    program(&mut module, "main", "xdp", |_, b, context| {
        let [kind, port] = [12, 16].map(|field| b.ins().load(I32, TRUSTED, context, field));
        let done = b.create_block();
        for rule in 0..200 {
            let low = b.ins().iconst(I32, 1000 + 100 * (rule % 100));
            let difference = b.ins().isub(port, low);
            let is_near = b
                .ins()
                .icmp_imm_u(IntCC::UnsignedLessThanOrEqual, difference, 9);
            let is_kind = b.ins().icmp_imm_u(IntCC::Equal, kind, rule);
            let (matches, next) = (b.ins().band(is_near, is_kind), b.create_block());
            b.ins().brif(matches, done, &[], next, &[]);
            b.switch_to_block(next);
        }
        let none = b.ins().iconst(I64, 0);
        b.ins().return_(&[none]);
        b.switch_to_block(done);
        b.ins().iconst(I64, 1)
    });
    assert_eq!(
        module
            .finish()
            .unwrap()
            .function("main")
            .unwrap()
            .frame_size,
        0
    );
}

/// A program that calls `divide`, which is never inlined, once with each of `divisors`.
fn dividing(divisors: [i64; 2]) -> CompiledModule {
    let mut module = new_module();
    let divide = module.declare_function("divide", Linkage::Local, &signature(&[I64; 2], &[I64]));
    let divide = divide.unwrap();
    module.set_inline(divide, false).unwrap();
    let built = module.build(divide, |_, b, params| {
        let quotient = b.ins().udiv(params[0], params[1]);
        let one = b.ins().iconst(I64, 1);
        let result = b.ins().iadd(quotient, one);
        b.ins().return_(&[result]);
        Ok(())
    });
    built.unwrap();
    program(&mut module, "main", "raw_tp", |module, b, _| {
        let [start, first, second] =
            [1000, divisors[0], divisors[1]].map(|it| b.ins().iconst(I64, it));
        let middle = call(module, b, divide, &[start, first]);
        call(module, b, divide, &[middle, second])
    });
    module.finish().unwrap()
}

#[test]
fn a_constant_that_every_call_passes_reaches_the_callee() {
    for (divisors, result, operation) in [([8, 8], 16, ">>="), ([8, 5], 26, "/=")] {
        let module = dividing(divisors);
        assert!(module.listing(&module.functions()[0]).contains(operation));
        assert_eq!(
            module.interpreter().unwrap().run("main", &[0]).unwrap(),
            result
        );
    }
}

#[test]
fn such_a_callee_still_takes_any_arguments_by_name() {
    let module = dividing([8, 8]);
    assert!(
        module
            .listing(module.function("divide").unwrap())
            .contains("/=")
    );
    assert_eq!(
        module
            .interpreter()
            .unwrap()
            .run("divide", &[21, 3])
            .unwrap(),
        8
    );
    let image = module.link("divide", &Bindings::new()).unwrap();
    assert_eq!(
        image.bytes().len(),
        8 * module.function("divide").unwrap().slots()
    );
}

#[test]
fn a_callee_copies_in_words_if_every_call_passes_aligned_slots() {
    for (offset, load) in [(8, "*(u64 *)"), (4, "*(u32 *)"), (1, "*(u8 *)")] {
        let mut module = new_module();
        let copy = module.declare_function("copy", Linkage::Local, &signature(&[I64; 2], &[I64]));
        let copy = copy.unwrap();
        module.set_inline(copy, false).unwrap();
        let built = module.build(copy, |module, b, params| {
            let size = b.ins().iconst(I64, 8);
            b.call_memcpy(module.target_config(), params[0], params[1], size);
            b.ins().return_(&[size]);
            Ok(())
        });
        built.unwrap();
        program(&mut module, "main", "raw_tp", |module, b, _| {
            let [from, other, to] = [8, 8, 16].map(|size| b.stack_buffer(size));
            let [number, by] = [0x2a2a_2a2a_2a2a_2a2a, offset].map(|it| b.ins().iconst(I64, it));
            b.ins().store(TRUSTED, number, from, 0);
            let to = b.ins().iadd(to, by);
            call(module, b, copy, &[other, from]);
            call(module, b, copy, &[to, from]);
            b.ins().uload8(I64, TRUSTED, to, 7)
        });
        let module = module.finish().unwrap();
        let listing = module.listing(&module.functions()[0]);
        assert!(listing.contains(load), "{listing}");
        assert_eq!(module.interpreter().unwrap().run("main", &[0]).unwrap(), 42);
    }
}

#[test]
fn a_legacy_packet_load_holds_its_constant_offset() {
    let mut module = new_module();
    program(&mut module, "main", "socket", |_, b, context| {
        let length = b.ins().uload32(TRUSTED, context, 0);
        let last = b.ins().iadd_imm_s(length, -2);
        let load = Intrinsic::LoadPacket(NarrowSize::H);
        b.call_intrinsic(load, &[context, last], Some(I64)).unwrap()
    });
    let compiled = module.finish().unwrap();
    let insts = &compiled.functions()[0].insts;
    let has_offset = |it: &Inst| matches!(it, Inst::LoadPacket { offset: -2, .. });
    assert!(insts.iter().any(has_offset), "{insts:?}");
    let mut packet = Packet::new(Vec::from_iter(0..40));
    let result = compiled.interpreter().unwrap().run_skb("main", &mut packet);
    assert_eq!(result.unwrap(), 38 << 8 | 39);
}

/// Sets the two halves of the first byte in turn, and tells how many stores are left.
fn stores_of_two_bit_fields(is_in_packet: bool, reads_between: bool) -> usize {
    let mut module = new_module();
    let shared = module
        .add_data("shared", DataKind::Mutable, &[0xff])
        .unwrap();
    let built = module.program("main", "xdp", |b| {
        let (start, end) = b.packet();
        let is_whole = b.has_bytes(start, 2, end);
        b.exit_unless(is_whole, XDP_DROP);
        let byte = if is_in_packet {
            start
        } else {
            b.address_of(shared)
        };
        let mut result = b.ins().iconst(I32, 0);
        for (kept, set) in [(0x0f, 0x40), (0xf0, 0x05)] {
            if reads_between {
                result = b.ins().uload16(I32, TRUSTED, start, 0);
            }
            let old = b.ins().load(I8, TRUSTED, byte, 0);
            let rest = b.ins().band_imm_u(old, kept);
            let new = b.ins().bor_imm_u(rest, set);
            b.ins().store(TRUSTED, new, byte, 0);
        }
        result
    });
    built.unwrap();
    let module = module.finish().unwrap();
    let mut packet = Packet::new(vec![0xff, 0]);
    let result = module
        .interpreter()
        .unwrap()
        .run_xdp("main", &mut packet)
        .unwrap();
    assert_eq!(packet.data[0], if is_in_packet { 0x45 } else { 0xff });
    assert_eq!(result, if reads_between { 0x4f } else { 0 });
    let insts = module.function("main").unwrap().insts.iter();
    insts
        .filter(|inst| matches!(inst, Inst::Store { .. }))
        .count()
}

#[test]
fn a_store_is_dropped_only_if_it_is_to_the_packet_and_is_overwritten_unread() {
    assert_eq!(stores_of_two_bit_fields(true, false), 1);
    assert_eq!(stores_of_two_bit_fields(true, true), 2);
    assert_eq!(stores_of_two_bit_fields(false, false), 2);
}

#[test]
fn a_helpers_verdict_is_returned_as_it_is() {
    let slots_with = |helper: Helper, count| {
        let mut module = new_module();
        let built = module.program("main", "xdp", |b| {
            let zero = b.ins().iconst(I64, 0);
            let result = b.call_helper(helper, &vec![zero; count]);
            b.ins().ireduce(I32, result)
        });
        built.unwrap();
        module
            .finish()
            .unwrap()
            .function("main")
            .unwrap()
            .insts
            .len()
            - count
    };
    assert_eq!(slots_with(Helper::Redirect, 2), 2);
    assert_eq!(slots_with(Helper::KtimeGetNs, 0), 3);
}

/// Compares the first two bytes of `data` with "hi" in turn. Gives the result, and the loads left.
fn greeting_in(data: &[u8]) -> (u32, usize) {
    let mut module = new_module();
    let text = module.add_data("text", DataKind::Mutable, data).unwrap();
    let built = module.program("main", "xdp", |b| {
        let start = b.address_of(text);
        let other = b.create_block();
        for (offset, letter) in [(0, b'h'), (1, b'i')] {
            let byte = b.ins().load(I8, TRUSTED, start, offset);
            let matches = b.ins().icmp_imm_u(IntCC::Equal, byte, i64::from(letter));
            let next = b.create_block();
            b.ins().brif(matches, next, &[], other, &[]);
            b.switch_to_block(next);
        }
        let found = b.ins().iconst(I32, 2);
        b.ins().return_(&[found]);
        b.switch_to_block(other);
        b.ins().iconst(I32, 1)
    });
    built.unwrap();
    let module = module.finish().unwrap();
    let mut packet = Packet::new(vec![0; 14]);
    let result = module.interpreter().unwrap().run_xdp("main", &mut packet);
    let insts = module.function("main").unwrap().insts.iter();
    let loads = insts.filter(|inst| matches!(inst, Inst::Load { .. }));
    (result.unwrap(), loads.count())
}

#[test]
fn tests_of_bytes_merge_only_within_their_variable() {
    assert_eq!(greeting_in(b"hi"), (2, 1));
    assert_eq!(greeting_in(b"x"), (1, 2));
}

#[test]
fn the_only_callee_of_a_function_that_is_always_passed_a_constant_is_inlined() {
    let mut module = new_module();
    let [inner, outer] = [("inner", &[I64][..]), ("outer", &[I64, I64])].map(|(name, params)| {
        let declared = module.declare_function(name, Linkage::Local, &signature(params, &[I64]));
        declared.unwrap()
    });
    let built = module.build(inner, |_, b, params| {
        let square = |value, _| b.ins().imul(value, value);
        let power = (0..30).fold(params[0], square);
        b.ins().return_(&[power]);
        Ok(())
    });
    built.unwrap();
    let built = module.build(outer, |module, b, params| {
        let power = call(module, b, inner, &params[..1]);
        let sum = b.ins().iadd(power, params[1]);
        b.ins().return_(&[sum]);
        Ok(())
    });
    built.unwrap();
    program(&mut module, "main", "raw_tp", |module, b, _| {
        let (time, three) = (
            b.call_helper(Helper::KtimeGetNs, &[]),
            b.ins().iconst(I64, 3),
        );
        let first = call(module, b, outer, &[time, three]);
        call(module, b, outer, &[first, three])
    });
    let module = module.finish().unwrap();
    assert!(makes_a_call(&module));
    assert!(module.function("inner").unwrap().is_inlined);
    assert_eq!(
        module.interpreter().unwrap().run("outer", &[1, 5]).unwrap(),
        6
    );
}

/// `main` calls `mix` twice, which is too large to be inlined for its cost and returns its argument.
fn passes_through(argument: impl Fn(&mut FunctionBuilder, DataId) -> Value) -> CompiledModule {
    let mut module = new_module();
    let data = module.declare_data("data", Linkage::Local, true, false);
    let (data, mut contents) = (data.unwrap(), DataDescription::new());
    contents.define_zeroinit(8);
    module.define_data(data, &contents).unwrap();
    let mix = module.declare_function("mix", Linkage::Local, &signature(&[I64], &[I64]));
    let mix = mix.unwrap();
    let built = module.build(mix, |_, b, params| {
        let mut word = b.call_helper(Helper::KtimeGetNs, &[]);
        for _ in 0..32 {
            let square = b.ins().imul(word, word);
            word = b.ins().bxor(word, square);
        }
        b.ins().store(TRUSTED, word, params[0], 0);
        b.ins().return_(&[params[0]]);
        Ok(())
    });
    built.unwrap();
    program(&mut module, "main", "raw_tp", |module, b, _| {
        let [x, y] = [(); 2].map(|()| {
            let pointer = argument(b, data);
            let pointer = call(module, b, mix, &[pointer]);
            b.ins().load(I64, TRUSTED, pointer, 0)
        });
        b.ins().isub(x, y)
    });
    module.finish().unwrap()
}

#[test]
fn a_function_that_returns_a_pointer_is_inlined_only_if_that_leads_into_the_stack() {
    assert!(!makes_a_call(&passes_through(|b, _| b.stack_buffer(8))));
    assert!(makes_a_call(&passes_through(|b, data| b.address_of(data))));
}
