//! What the library says of the kernel, beside what the kernel does: the limits that it warns of,
//! a system call's arguments, and the result of `fmod_ret`.

use anyhow::{Result, ensure};
use clif_bpf::ClifFile;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{Feature, WarningKind};
use guest::{Guest, Input, Kernel, Refusal};

/// Compiles for the guest's kernel. Gives the kinds of warning, and the verifier's refusal.
fn verdicts(guest: &Guest, text: &str) -> Result<(Vec<WarningKind>, Option<String>)> {
    let file = ClifFile::parse("limit.clif", text)?;
    let module = file.compile(&kernel_tests::config(guest).into())?;
    let refusal = match guest.load(&module.emit()?) {
        Ok(_) => None,
        Err(error) => Some(format!("{:?}", error.downcast::<Refusal>()?)),
    };
    let kinds = module.warnings().iter().map(|warning| warning.kind);
    Ok((kinds.collect(), refusal))
}

/// The first program loads with no warning. The second has the warning, and is refused with one
/// of `reasons`.
fn check_limit(
    guest: &Guest,
    [within, over]: [String; 2],
    kind: WarningKind,
    reasons: &[&str],
) -> Result<()> {
    let kernel = guest.kernel();
    let found = verdicts(guest, &within)?;
    ensure!(found == (vec![], None), "{kernel}, within: {found:?}");
    let (kinds, refusal) = verdicts(guest, &over)?;
    let has_reason = |refusal: &String| reasons.iter().any(|reason| refusal.contains(reason));
    ensure!(
        kinds == [kind] && refusal.as_ref().is_some_and(has_reason),
        "{kernel}, over: {kinds:?}, {refusal:?}"
    );
    Ok(())
}

/// The XDP program `%main`, which runs `body` and passes the packet.
fn program(preamble: &str, body: &str) -> String {
    format!(
        ";;! license = \"GPL\"
;;! programs.main = {{ section = \"xdp\" }}
function %main(i64) -> i32 {{
{preamble}
block0(v0: i64):
    v1 = iconst.i32 2
{body}
    return v1
}}
"
    )
}

/// Two variables in one section make one of the maps, and a map that is never used makes none.
fn using_maps(count: usize) -> String {
    let array = r#"{ type = "array", key = "u32", value = "u64", max_entries = 1 }"#;
    let mut header = format!(";;! maps.unused = {array}\n");
    let mut preamble =
        String::from("ss0 = explicit_slot 4\nfn0 = %bpf_map_lookup_elem(i64, i64) -> i64\n");
    let mut body = String::from("v2 = stack_addr.i64 ss0\nstore v1, v2\n");
    for index in 0..=count {
        let value = index + 3;
        preamble += &format!("gv{index} = symbol %s{index}\n");
        body += &format!("v{value} = symbol_value.i64 gv{index}\n");
        if index < 2 {
            header += &format!(";;! data.s{index} = {{ kind = \"mutable\", size = 4 }}\n");
            body += &format!("store v1, v{value}\n");
        } else {
            header += &format!(";;! maps.s{index} = {array}\n");
            body += &format!("v{} = call fn0(v{value}, v2)\n", value + 1000);
        }
    }
    header + &program(&preamble, &body)
}

#[test]
fn a_program_may_use_64_maps() -> Result<()> {
    // Older verifiers give E2BIG and say nothing.
    let reasons = ["number of maps per program", "Argument list too long"];
    Kernel::X86.into_iter().try_for_each(|kernel| {
        let programs = [64, 65].map(using_maps);
        check_limit(kernel.guest(), programs, WarningKind::TooManyMaps, &reasons)
    })
}

fn calling_subprograms(count: usize) -> String {
    let (mut preamble, mut body, mut subprograms) = (String::new(), String::new(), String::new());
    for index in 0..count {
        preamble += &format!("fn{index} = %f{index}() -> i32\n");
        body += &format!("v{} = call fn{index}()\n", index + 2);
        subprograms += &format!(
            ";;! functions.f{index}.inline = false
function %f{index}() -> i32 {{
    fn0 = %bpf_get_prandom_u32() -> i32
block0:
    v0 = call fn0()
    return v0
}}
"
        );
    }
    program(&preamble, &body) + &subprograms
}

#[test]
fn a_program_may_have_255_subprograms() -> Result<()> {
    Kernel::X86.into_iter().try_for_each(|kernel| {
        let programs = [255, 256].map(calling_subprograms);
        let kind = WarningKind::TooManySubprograms;
        check_limit(kernel.guest(), programs, kind, &["too many subprograms"])
    })
}

/// Two callers, of 128 bytes and of the rest of `bytes`, above a subprogram's tail call.
fn tail_call_under(bytes: u32) -> String {
    let preamble = |bytes, callee| {
        format!(
            "ss0 = explicit_slot {bytes}
    fn0 = %{callee}(i64) -> i32
    fn1 = %volatile_store(i64, i64)"
        )
    };
    let body = "v2 = stack_addr.i64 ss0\ncall fn1(v0, v2)\nv3 = call fn0(v0)";
    let (main, middle) = (preamble(128, "middle"), preamble(bytes - 128, "jump"));
    program(&main, body)
        + &format!(
            ";;! maps.next = {{ type = \"prog_array\", key_size = 4, value_size = 4, max_entries = 1 }}
;;! functions.middle.inline = false
function %middle(i64) -> i32 {{
    {middle}
block0(v0: i64):
    {body}
    return v3
}}
function %jump(i64) -> i32 {{
    gv0 = symbol %next
    fn0 = %bpf_tail_call(i64, i64, i32)
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    v2 = iconst.i32 0
    call fn0(v0, v1, v2)
    return v2
}}
"
        )
}

#[test]
fn a_subprograms_tail_call_needs_under_256_bytes_above_it() -> Result<()> {
    Kernel::X86.into_iter().try_for_each(|kernel| {
        let target = kernel_tests::config(kernel.guest()).target();
        // Eight bytes more are rounded up to 256.
        let most = match target.has(Feature::CompactFrames) {
            true => 240,
            false => 224,
        };
        check_limit(
            kernel.guest(),
            [most, most + 8].map(tail_call_under),
            WarningKind::TailCallStack,
            &["previous frames is 256 bytes"],
        )
    })
}

#[test]
fn verify_warns_before_it_loads() -> Result<()> {
    let guest = Kernel::V6_12.guest();
    guest.install(guest::built("clif-bpf")?)?;
    guest.write_file("/deep.clif", tail_call_under(256).as_bytes())?;
    for (flag, error) in [
        ("--log", "the verifier refused"),
        ("--deny-warnings", "error: --deny-warnings"),
    ] {
        let said = guest
            .run(&["clif-bpf", "verify", "/deep.clif", flag])?
            .stderr;
        let is_warned = said.starts_with("warning: /deep.clif:");
        ensure!(is_warned && said.contains(error), "{said}");
        ensure!(said.matches("error: ").count() == 1, "{said}");
    }
    Ok(())
}

/// Records what `sendto(socket, buffer, length, flags, address, address_length)` is given. For
/// each pointer it records the first eight bytes behind it.
fn sendto_recorder() -> Result<CompiledModule> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    let seen = module.declare_map("seen", MapDefinition::new(MapType::Array, 4, 8, 6))?;
    let id = module.declare_program("record", "ksyscall/sendto", &signature(&[I64], &[I32]))?;
    module.build(id, |_, b, params| {
        let (map, zero) = (b.address_of(seen), b.ins().iconst(I32, 0));
        for index in 0..6 {
            let argument = b.syscall_argument(ProbeArch::X86_64, params[0], index)?;
            let value = b.address_of_copy(argument);
            if index == 1 || index == 4 {
                let size = b.ins().iconst(I32, 8);
                b.call_helper(Helper::ProbeReadUser, &[value, size, argument]);
            }
            let key = b.ins().iconst(I32, index as i64);
            let key = b.address_of_copy(key);
            b.call_helper(Helper::MapUpdateElem, &[map, key, value, zero]);
        }
        b.ins().return_(&[zero]);
        Ok(())
    })?;
    Ok(module.finish()?)
}

#[test]
fn a_ksyscall_program_reads_all_six_arguments() -> Result<()> {
    const MSG_NOSIGNAL: u64 = 0x4000;
    let (payload, elf) = (b"six arguments", sendto_recorder()?.emit()?);
    // The family AF_INET, the port 9 and the address 127.0.0.1.
    let address = u64::from_le_bytes([2, 0, 0, 9, 127, 0, 0, 1]);
    for kernel in Kernel::X86 {
        let object = kernel.guest().load(&elf)?;
        object.attach("record")?;
        let (from, to) = ("127.0.0.1:4000".parse()?, "127.0.0.1:9".parse()?);
        ensure!(kernel.guest().send_udp(from, to, payload)?);
        let mut seen = Vec::new();
        for index in 0..6u32 {
            let value = object.map("seen")?.get(&index.to_le_bytes())?;
            seen.push(u64::from_le_bytes(
                value.unwrap_or_default()[..].try_into()?,
            ));
        }
        ensure!((3..1024).contains(&seen[0]), "{kernel}: {seen:x?}");
        let text = u64::from_le_bytes(payload[..8].try_into()?);
        let expected = [text, payload.len() as u64, MSG_NOSIGNAL, address, 16];
        ensure!(seen[1..] == expected, "{kernel}: {seen:x?}");
    }
    Ok(())
}

/// Only a kernel with error injection lets a program replace a system call's result. So an `fexit`
/// program on the kernel's test function records the register that the trampoline returns.
#[test]
fn a_narrow_result_of_fmod_ret_stays_negative() -> Result<()> {
    let invalid = "v1 = iconst.i32 -22\nreturn v1";
    for (returned, body, error) in [
        ("i32", "trap user1", -1i64),
        ("i32", invalid, -22),
        ("i32 uext", invalid, 0xffff_ffea),
    ] {
        let text = format!(
            r#";;! license = "GPL"
;;! programs.refuse.section = "fmod_ret/bpf_modify_return_test"
;;! programs.record.section = "fexit/bpf_modify_return_test"
;;! data.result = {{ kind = "mutable", size = 8 }}
function %refuse(i64) -> {returned} {{
block0(v0: i64):
    {body}
}}
function %record(i64) -> i32 {{
    gv0 = symbol %result
block0(v0: i64):
    v1 = load.i64 v0+16
    v2 = symbol_value.i64 gv0
    store v1, v2
    v3 = iconst.i32 0
    return v3
}}"#
        );
        let file = ClifFile::parse("refuse.clif", &text)?;
        for kernel in [Kernel::V6_12, Kernel::Newest] {
            let module = file.compile(&kernel_tests::config(kernel.guest()).into())?;
            let object = kernel.guest().load(&module.emit()?)?;
            object.attach("refuse")?;
            object.attach("record")?;
            object.program("refuse")?.run(&Input::default())?;
            let result = object.map(".bss")?.get(&[0; 4])?;
            let expected = Some(error.to_le_bytes().to_vec());
            ensure!(result == expected, "{kernel}: {result:x?}");
        }
    }
    Ok(())
}
