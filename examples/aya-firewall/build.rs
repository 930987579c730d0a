use aya_build::{Package, Toolchain};

fn main() -> aya_build::Result<()> {
    let package = Package {
        name: "firewall-ebpf",
        root_dir: "ebpf",
        ..Package::default()
    };
    // The toolchain that builds the loader, in place of nightly.
    let toolchain = option_env!("RUSTUP_TOOLCHAIN").unwrap_or("stable");
    aya_build::build_ebpf([package], Toolchain::Custom(toolchain))
}
