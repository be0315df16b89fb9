//! Packs the relocations of a release build. Unpacked they take 400 KiB, which every agent reads at its start and keeps.

use std::env;
use std::process::Command;

/// The first glibc that can load them.
const FIRST_GLIBC: [u32; 2] = [2, 36];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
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
