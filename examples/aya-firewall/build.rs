use aya_build::{Package, Toolchain};

fn main() -> aya_build::Result<()> {
    // Clippy needs only some file for the loader to include.
    if cfg!(clippy) {
        let path = std::env::var("OUT_DIR")? + "/firewall-ebpf";
        return Ok(std::fs::write(path, [])?);
    }
    let package = Package {
        name: "firewall-ebpf",
        root_dir: "ebpf",
        ..Package::default()
    };
    // The toolchain that builds the loader, in place of nightly.
    let toolchain = option_env!("RUSTUP_TOOLCHAIN").unwrap_or("stable");
    aya_build::build_ebpf([package], Toolchain::Custom(toolchain))
}
