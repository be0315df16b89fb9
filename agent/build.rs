//! Compiles the fast path's eBPF program, and packs the relocations of a release build.

use std::env;
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = "src/dataplane/fast_path/ebpf/flow_cache.c";
/// The first glibc that can load packed relocations.
const FIRST_GLIBC: [u32; 2] = [2, 36];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_FAST_PATH").is_some()
        && let Err(cause) = compile_the_program()
    {
        println!(
            "cargo::error=cannot compile the fast path: {cause}. Install clang, name it in CLANG, or build with \
             --no-default-features, which leaves the fast path out"
        );
    }
    pack_relocations();
}

fn compile_the_program() -> Result<(), String> {
    let source = Path::new(PROGRAM);
    for file in [source, &source.with_file_name("flow_cache.h"), &source.with_file_name("linux.h")] {
        println!("cargo::rerun-if-changed={}", file.display());
    }
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or("clang".into());
    let target = if env::var("CARGO_CFG_TARGET_ENDIAN").as_deref() == Ok("big") { "bpfeb" } else { "bpfel" };
    let object = Path::new(&env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?).join("flow_cache.o");
    let flags = ["-target", target, "-mcpu=v3", "-O2", "-Wall", "-Wextra", "-fno-strict-aliasing", "-c", PROGRAM, "-o"];
    let output = Command::new(&clang).args(flags).arg(object).output().map_err(|cause| format!("{clang}: {cause}"))?;
    String::from_utf8_lossy(&output.stderr).lines().for_each(|line| println!("cargo::warning={line}"));
    if output.status.success() { Ok(()) } else { Err(format!("{clang} failed")) }
}

/// Unpacked they take 400 KiB, which every agent reads at its start and keeps.
fn pack_relocations() {
    let is_a_native_release = env::var("PROFILE").as_deref() == Ok("release") && env::var("HOST") == env::var("TARGET");
    if is_a_native_release && glibc_version().is_some_and(|version| version[..] >= FIRST_GLIBC[..]) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<Vec<u32>> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&output.stdout)
        .ok()?
        .trim()
        .strip_prefix("glibc ")?
        .split('.')
        .map(|part| part.parse().ok())
        .collect()
}
