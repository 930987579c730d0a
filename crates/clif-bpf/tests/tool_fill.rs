//! `clif-bpf run`: what goes into maps and data, and what is said of a run.

mod common;

use common::{Workshop, frame_from, pcap_of};
use cranelift_bpf::Endianness;
use cranelift_bpf::btf::Btf;
use serde_json::{Value, json};

const RUN: &str = "run a.clif -f filter a.pcap";

const SETS: &str = "--set blocked[10.0.0.0/8]={action='DENY',port='be:53',name='ten',hits=-3} \
    --set bias[1]=-2 --set seed=hex:040506 --set hosts[02:00:00:00:00:01]=::1 \
    --set counts[3]=0xff --set waiting[]=7 --set waiting[]=-1";

const FILE: &str = r#"
[data]
bias = [0, -2]
seed = [4, 5, 6]

[maps]
blocked."10.0.0.0/8" = { action = 1, port = "be:53", name = "ten", hits = -3 }
hosts = [{ key = "02-00-00-00-00-01", value = "::1" }]
counts.3 = 255
waiting = [{ value = 7 }, { value = 65535 }]
"#;

const OUTPUT: &str = r#"packet 1: XDP_DROP
packet 2: XDP_PASS
packet 3: XDP_ABORTED
3 packets, 1 XDP_ABORTED, 1 XDP_DROP, 1 XDP_PASS
  1 XDP_ABORTED from a.clif:29: trapz v5, user1
  1 XDP_DROP from a.clif:43: return v11
  1 XDP_PASS from a.clif:49: return v16
map blocked:
  {length: 8, address: [10, 0, 0, 0]}: {action: DENY, port: 13568, name: "ten", hits: -2}
map hosts:
  [02 00 00 00 00 01]: [00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 01]
map counts:
  3: 255
map waiting:
  7
  65535
"#;

fn workshop() -> Workshop {
    let workshop = Workshop::with(&[("a.clif", include_str!("clif/filter.clif"))]);
    workshop.write(
        "a.pcap",
        pcap_of(1, &[&frame_from(10), &frame_from(11), &[0; 20]]),
    );
    workshop
}

fn json_of(workshop: &Workshop, arguments: &str) -> Value {
    serde_json::from_str(&workshop.succeeds(&format!("{arguments} --json")).stdout).unwrap()
}

#[test]
fn the_command_line_and_a_file_fill_maps_and_data() {
    let workshop = workshop();
    let said = workshop.succeeds(&format!("{RUN} {SETS}")).stdout;
    assert!(said.starts_with(OUTPUT), "{said}");
    assert!(said.contains("data bias: [0, -2]\n") && said.contains("data seed: [04 05 06]\n"));
    for text in [
        FILE.into(),
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
    ] {
        workshop.write("a.toml", text);
        assert_eq!(
            workshop.succeeds(&format!("{RUN} --fill a.toml")).stdout,
            said
        );
    }
    let big = workshop
        .succeeds(&format!("{RUN} {SETS} --target bpfeb"))
        .stdout;
    assert_eq!(big, said.replace("13568", "53"));
}

#[test]
fn json_can_be_given_back() {
    let workshop = workshop();
    let first = json_of(&workshop, &format!("{RUN} {SETS} --trace"));
    assert_eq!(first["packets"][0]["verdict"], "XDP_DROP");
    assert_eq!(first["packets"][0]["line"]["line"], 43);
    assert_eq!(first["verdicts"]["XDP_PASS"], 1);
    workshop.write("a.json", first.to_string());
    let mut second = json_of(&workshop, &format!("{RUN} --fill a.json --quiet"));
    let hits = &mut second["maps"]["blocked"][0]["value"]["hits"];
    assert_eq!(std::mem::replace(hits, json!(-2)), -1);
    assert_eq!(
        (&first["maps"], &first["data"]),
        (&second["maps"], &second["data"])
    );
    workshop.write("a.pcap", pcap_of(1, &[]));
    assert_eq!(json_of(&workshop, RUN)["packets"], json!([]));
}

#[test]
fn a_bad_setting_is_named() {
    let workshop = workshop();
    for (set, phrase) in [
        ("bais=1", "no variable `bais` among"),
        ("version=2", "`version` is constant"),
        ("counts[1]=ten", "takes an integer"),
        ("counts[1]=", "takes an integer"),
        ("settings.ttl=256", "`ttl`: 256 is not from 0 to 255"),
        ("settings.tos=1", "no member `tos`"),
        ("blocked=1", "MAP[KEY]=VALUE"),
        ("blocked[10.0.0.1]={}", "takes 8 bytes"),
        ("blocked[10.0.0.0/33]={}", "only 32 bits"),
        ("blocked[10.0.0.0/8]={action='MAYBE'}", "no `MAYBE`"),
        ("blocked[10.0.0.0/8]={hits=", "not a TOML value"),
        ("hosts[02:00:00:00:00:01]=10.0.0.256", "not an address"),
        ("seed=5", "takes a list"),
        ("counts[4]=1", "only 4 entries"),
        ("counts[]=1", "needs a key"),
    ] {
        workshop.fails(&format!("{RUN} --set {set}"), 2, &[set, phrase]);
    }
    for (text, phrase) in [
        ("[map.counts]\n1 = 2", "found `map`"),
        ("[maps.counts]\n1 = -", "line 2"),
        ("[maps.counts]\n1 = 1.5", "maps.counts: key `1`"),
        (
            "maps.blocked = { '1.0.0.0/8' = {}, '2.0.0.0/8' = {}, '3.0.0.0/8' = {} }",
            "3.0.0.0/8",
        ),
        ("", "no `data` and no `maps`"),
        ("[\0m\0", "UTF-16"),
    ] {
        workshop.write("a.toml", text);
        workshop.fails(&format!("{RUN} --fill a.toml"), 1, &["a.toml", phrase]);
    }
}

#[test]
fn a_trace_shows_the_lines_that_ran() {
    let said = workshop()
        .succeeds(&format!("{RUN} --lines --trace"))
        .stdout;
    let (_, last) = said
        .split_once("packet 3: XDP_ABORTED from a.clif:29")
        .expect(&said);
    assert!(last.contains("  a.clif:24: v1 = uload32 v0\n") && last.contains(" instructions\n"));
    assert!(
        said.contains("a.clif:36: v10 = call") && !last.contains("call"),
        "{said}"
    );
}

#[test]
fn a_huge_array_shows_what_was_set() {
    let map =
        ";;! maps.huge = { type = 'array', key_size = 4, value_size = 8, max_entries = 50000000 }";
    let workshop = Workshop::with(&[("a.clif", &format!("{map}\n{}", common::ADD))]);
    let said = workshop
        .succeeds("run a.clif 1 2 --set huge[49999999]=5")
        .stdout;
    assert_eq!(said, "3\nmap huge:\n  49999999: 5\n");
    assert_eq!(
        json_of(&workshop, "run a.clif 1 -2")["results"],
        json!([-1])
    );
}

#[test]
fn core_follows_the_given_btf() {
    let text = ";;! types.task_struct.struct = { pid = 'i32' }
        ;;! core.pid = { kind = 'field_offset', type = 'task_struct', path = 'pid' }
        function %offset() -> i64 {
            gv0 = symbol %pid
        block0:
            v0 = symbol_value.i64 gv0
            return v0
        }";
    let mut kernel = Btf::new();
    let (long, int) = (kernel.unsigned(8), kernel.signed(4));
    kernel
        .structure("task_struct", &[("flags", long), ("pid", int)])
        .unwrap();
    let workshop = Workshop::with(&[("a.clif", text)]);
    workshop.write("vmlinux", kernel.write(Endianness::Little).unwrap());
    let (local, given) = (
        workshop.succeeds("run a.clif"),
        workshop.succeeds("run a.clif --btf vmlinux"),
    );
    assert!(local.stdout == "0\n" && local.stderr.contains("use --btf"));
    assert_eq!((&*given.stdout, &*given.stderr), ("8\n", ""));
    let object = ";;! types.task_struct.struct = { comm = '[char; 16]', pid = 'i32' }
        ;;! data.task = { kind = 'mutable', type = 'task_struct' }";
    workshop.write("b.clif", object);
    workshop.succeeds("compile b.clif -o b.o");
    assert_eq!(workshop.succeeds("run a.clif --btf b.o").stdout, "16\n");
    workshop.fails("run a.clif --btf a.clif", 1, &["a.clif: malformed BTF"]);
}
