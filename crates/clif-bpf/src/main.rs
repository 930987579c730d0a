//! The `clif-bpf` tool.

fn main() -> std::process::ExitCode {
    clif_bpf::cli::main()
}
