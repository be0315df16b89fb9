//! The scan, compiled again for wider vectors. The compiler vectorises it as well as intrinsics would.
#![allow(unsafe_code)]

use std::net::Ipv4Addr;

use super::scan::Scan;

/// A SIMD instruction set. Only [`Simd::available`] creates one, so holding a value proves that this CPU supports it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Simd(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Avx512,
    Avx2,
}

impl Simd {
    /// The instruction sets that this CPU supports, the fastest first.
    #[inline]
    pub fn available() -> impl Iterator<Item = Simd> {
        let avx512 = is_x86_feature_detected!("avx512f").then_some(Kind::Avx512);
        let avx2 = is_x86_feature_detected!("avx2").then_some(Kind::Avx2);
        avx512.into_iter().chain(avx2).map(Simd)
    }

    pub fn batch<const N: usize>(self, scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        // SAFETY: only `available` creates a `Simd`, after it has checked that the CPU supports the instructions.
        unsafe {
            match self.0 {
                Kind::Avx512 => avx512(scan, input, output),
                Kind::Avx2 => avx2(scan, input, output),
            }
        }
    }
}

#[target_feature(enable = "avx512f")]
fn avx512<const N: usize>(scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
    scan.portable_batch(input, output);
}

#[target_feature(enable = "avx2")]
fn avx2<const N: usize>(scan: &Scan<N>, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
    scan.portable_batch(input, output);
}
