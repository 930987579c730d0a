//! The BTF crate against real kernels.

use anyhow::Result;
use cranelift_bpf::Endianness::{Big, Little};
use cranelift_bpf::btf::{Btf, CoreKind, CoreRelocation, Type};
use guest::Kernel;

#[test]
fn a_kernels_types_are_read_and_written_as_it_takes_them() -> Result<()> {
    for kernel in [Kernel::V5_10, Kernel::Newest] {
        let guest = kernel.guest();
        let vmlinux = Btf::parse(&guest.vmlinux_btf()?)?;
        let reread = Btf::parse(&vmlinux.write(Big)?)?;
        assert_eq!(reread.len(), vmlinux.len());

        // This brings in thousands of types, with many cycles.
        let (mut btf, task) = (Btf::new(), vmlinux.find_struct("task_struct")?);
        let copy = btf.import(&reread, task)?;
        let len = btf.len();
        assert!(len > 1000);
        assert_eq!((btf.import(&vmlinux, task)?, btf.len()), (copy, len));
        guest.load_btf(&btf.write(Little)?)?;

        let path = "se.vruntime";
        let offset = CoreRelocation::new(&btf, CoreKind::FieldOffset, copy, path)?;
        let resolved = offset
            .resolve(&btf, &vmlinux, Little)?
            .map(|found| found.value);
        assert_eq!(resolved, Some(vmlinux.field(task, path)?.byte_offset()));
        let matches = CoreRelocation::new(&btf, CoreKind::TypeMatches, copy, "")?;
        assert_eq!(
            matches
                .resolve(&btf, &vmlinux, Little)?
                .map(|found| found.value),
            Some(1)
        );

        let mut odd = Btf::new();
        let (int, long_name) = (odd.unsigned(4), "é".repeat(200));
        let ty = odd.structure("Vec<u8>", &[("0", int), (&long_name, int)])?;
        odd.add(Type::Typedef {
            name: "a::b".into(),
            ty,
        });
        guest.load_btf(&odd.write(Little)?)?;
    }
    Ok(())
}
