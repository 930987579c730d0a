//! What the verifier checks in a call of a helper, beyond the kinds of its arguments.

use cranelift_bpf_codegen::facts::{Custody, Format, Prototype, Resource};

use super::Helper::{self, *};

impl Helper {
    /// For the test that asks the kernels. This is not a stable interface.
    #[doc(hidden)]
    pub fn prototype(self) -> Prototype {
        let row = self.row();
        Prototype {
            name: row.name,
            arguments: row.arguments,
            outcome: row.outcome,
            maps: self.maps(),
            moves_packet: self.moves_packet(),
            gives_length: matches!(
                self,
                GetStack | GetTaskStack | ProbeReadStr | ProbeReadKernelStr | ProbeReadUserStr
            ),
            custody: self.custody(),
            format: self.format(),
        }
    }

    fn maps(self) -> &'static [&'static str] {
        match self {
            MapLookupElem => &[
                "hash",
                "rhash",
                "array",
                "percpu_hash",
                "percpu_array",
                "lru_hash",
                "lru_percpu_hash",
                "lpm_trie",
                "array_of_maps",
                "hash_of_maps",
                "devmap",
                "devmap_hash",
                "sockmap",
                "sockhash",
                "xskmap",
            ],
            MapUpdateElem | MapDeleteElem => &[
                "hash",
                "rhash",
                "array",
                "percpu_hash",
                "percpu_array",
                "lru_hash",
                "lru_percpu_hash",
                "lpm_trie",
                "sockmap",
                "sockhash",
            ],
            MapLookupPercpuElem => &["percpu_hash", "percpu_array", "lru_percpu_hash"],
            TailCall => &["prog_array"],
            PerfEventRead | PerfEventOutput | PerfEventReadValue | SkbOutput | XdpOutput => {
                &["perf_event_array"]
            }
            GetStackid => &["stack_trace"],
            SkbUnderCgroup | CurrentTaskUnderCgroup => &["cgroup_array"],
            RedirectMap => &["devmap", "devmap_hash", "cpumap", "xskmap"],
            SkRedirectMap | SockMapUpdate | MsgRedirectMap => &["sockmap"],
            SockHashUpdate | MsgRedirectHash | SkRedirectHash => &["sockhash"],
            GetLocalStorage => &["cgroup_storage", "percpu_cgroup_storage"],
            SkSelectReuseport => &["reuseport_sockarray", "sockmap", "sockhash"],
            MapPushElem | MapPeekElem => &["queue", "stack", "bloom_filter"],
            MapPopElem => &["queue", "stack"],
            SkStorageGet | SkStorageDelete => &["sk_storage"],
            InodeStorageGet | InodeStorageDelete => &["inode_storage"],
            TaskStorageGet | TaskStorageDelete => &["task_storage"],
            CgrpStorageGet | CgrpStorageDelete => &["cgrp_storage"],
            RingbufOutput | RingbufReserve | RingbufQuery | RingbufReserveDynptr => &["ringbuf"],
            UserRingbufDrain => &["user_ringbuf"],
            _ => &[],
        }
    }

    fn moves_packet(self) -> bool {
        matches!(
            self,
            SkbStoreBytes
                | L3CsumReplace
                | L4CsumReplace
                | CloneRedirect
                | SkbVlanPush
                | SkbVlanPop
                | SkbChangeProto
                | SkbChangeTail
                | SkbPullData
                | SkbChangeHead
                | SkbAdjustRoom
                | XdpAdjustHead
                | XdpAdjustMeta
                | XdpAdjustTail
                | MsgPullData
                | MsgPushData
                | MsgPopData
                | LwtPushEncap
                | LwtSeg6StoreBytes
                | LwtSeg6AdjustSrh
                | LwtSeg6Action
                | StoreHdrOpt
        )
    }

    fn custody(self) -> Option<Custody> {
        Some(match self {
            RingbufReserve => Custody::Gives(Resource::Record),
            RingbufSubmit | RingbufDiscard => Custody::Releases(Resource::Record),
            RingbufReserveDynptr => Custody::Takes(Resource::DynptrRecord, 3),
            RingbufSubmitDynptr | RingbufDiscardDynptr => Custody::Releases(Resource::DynptrRecord),
            SkLookupTcp | SkLookupUdp | SkcLookupTcp => Custody::Gives(Resource::Socket),
            SkRelease => Custody::Releases(Resource::Socket),
            SpinLock => Custody::Takes(Resource::Lock, 0),
            SpinUnlock => Custody::Releases(Resource::Lock),
            KptrXchg => Custody::Releases(Resource::Reference),
            _ => return None,
        })
    }

    fn format(self) -> Option<Format> {
        let (text, data_size) = match self {
            TracePrintk => (0, None),
            TraceVprintk => (0, Some(3)),
            SeqPrintf => (1, Some(4)),
            Snprintf => (2, Some(4)),
            _ => return None,
        };
        Some(Format { text, data_size })
    }
}

/// What a function of the kernel does with a resource. The kernel requires these names of iterators.
pub(crate) fn custody_by_name(name: &str) -> Option<Custody> {
    let (subject, verb) = name.strip_prefix("bpf_")?.rsplit_once('_')?;
    Some(match (subject, verb) {
        (_, "new") if subject.starts_with("iter_") => Custody::Takes(Resource::Iterator, 0),
        (_, "destroy") if subject.starts_with("iter_") => Custody::Releases(Resource::Iterator),
        ("task" | "cgroup" | "cpumask", "acquire")
        | ("task_from", "pid")
        | ("cgroup_from", "id")
        | ("cpumask", "create") => Custody::Gives(Resource::Reference),
        ("task" | "cgroup" | "cpumask", "release") => Custody::Releases(Resource::Reference),
        _ => return None,
    })
}

/// The helper that gives up a resource, and publishes nothing.
pub(crate) fn releaser(resource: Resource) -> Option<Helper> {
    match resource {
        Resource::Record => Some(RingbufDiscard),
        Resource::DynptrRecord => Some(RingbufDiscardDynptr),
        Resource::Socket => Some(SkRelease),
        Resource::Lock => Some(SpinUnlock),
        Resource::Iterator | Resource::Reference | Resource::Scope => None,
    }
}
