//! Loads the program and its maps into the kernel, or says why that cannot be.

use anyhow::{Context, anyhow, ensure};
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray, RingBuf};
use aya::programs::{ProgramType, SchedClassifier};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use twinat_netlink::route::Framing;

use super::layout::{Crossing, Entry, Processor};
use super::site_counters::COUNTERS;

pub type EntryMap = HashMap<MapData, [u8; size_of::<Crossing>()], [u8; size_of::<Entry>()]>;
pub type ProcessorMap = PerCpuArray<MapData, [u8; size_of::<Processor>()]>;

/// The maps that the agent uses. `flow_cache.c` explains them.
pub struct Maps {
    pub entries: EntryMap,
    pub filter: Array<MapData, u64>,
    pub site_bytes: Array<MapData, u64>,
    pub processors: ProcessorMap,
    pub reports: RingBuf<MapData>,
    pub generation: Array<MapData, u32>,
}

/// The loaded programs. They run nowhere until they are attached.
pub struct Programs(Ebpf);

#[derive(Clone, Copy)]
pub enum Hook {
    Ingress,
    Egress,
}

pub fn load(max_flows: u32) -> anyhow::Result<(Programs, Maps)> {
    // An older kernel cannot tie a program to the agent's life, and its verifier refuses this one.
    let kernel = KernelVersion::current()?;
    ensure!(kernel >= KernelVersion::new(6, 6, 0), "it takes Linux 6.6, and this is {kernel}");
    // This asks before the loader parses the kernel's type information, which takes much time and memory.
    let is_supported = aya::sys::is_program_supported(ProgramType::SchedClassifier).map_err(|_| {
        anyhow!("this process may not load eBPF programs; that takes CAP_BPF on the host, and the system call bpf")
    })?;
    ensure!(is_supported, "this kernel has no eBPF programs for network devices");

    let mut ebpf = EbpfLoader::new()
        .btf(None)
        .map_max_entries("entries", 2 * max_flows)
        .map_max_entries("site_bytes", COUNTERS.into())
        .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/flow_cache.o")))
        .context("cannot make its maps")?;
    for (name, program) in ebpf.programs_mut() {
        <&mut SchedClassifier>::try_from(program)?.load().with_context(|| format!("cannot load {name}"))?;
    }
    return_free_memory();
    let maps = Maps {
        entries: take(&mut ebpf, "entries")?,
        filter: take(&mut ebpf, "filter")?,
        site_bytes: take(&mut ebpf, "site_bytes")?,
        processors: take(&mut ebpf, "processors")?,
        reports: take(&mut ebpf, "reports")?,
        generation: take(&mut ebpf, "generation")?,
    };
    Ok((Programs(ebpf), maps))
}

impl Programs {
    pub fn get(&mut self, hook: Hook, framing: Framing) -> anyhow::Result<&mut SchedClassifier> {
        let name = match (hook, framing) {
            (Hook::Ingress, Framing::RawIp) => "twinat_in_ip",
            (Hook::Ingress, Framing::Ethernet) => "twinat_in_eth",
            (Hook::Egress, Framing::RawIp) => "twinat_out_ip",
            (Hook::Egress, Framing::Ethernet) => "twinat_out_eth",
        };
        Ok(self.0.program_mut(name).with_context(|| format!("there is no program {name}"))?.try_into()?)
    }
}

/// glibc would keep the 2 MiB of small pieces that the kernel's type information was parsed into.
#[allow(unsafe_code)]
fn return_free_memory() {
    // SAFETY: it takes no pointer, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0)
    };
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> anyhow::Result<T> {
    let map = ebpf.take_map(name).with_context(|| format!("there is no map {name}"))?;
    map.try_into().with_context(|| format!("cannot open the map {name}"))
}
