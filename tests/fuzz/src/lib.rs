//! What the fuzz targets share.

use std::io::{self, Read};
use std::sync::LazyLock;

use nat_core::{Class, Plan, Request, Translator};

/// Whole /8s, so that random addresses often have a mapping. Nothing nests, so every translation can be undone.
pub static TRANSLATOR: LazyLock<Translator> = LazyLock::new(|| {
    let ranges = [(Class::SeedPods, "10.0.0.0/8"), (Class::ShootPods, "10.0.0.0/8"), (Class::ShootNodes, "1.0.0.0/8")];
    let mut request = Request::default();
    request.ranges.extend(ranges.map(|(class, range)| (class, range.parse().unwrap())));
    Translator::new(&Plan::new(&request).unwrap())
});

/// A pipe that delivers `bytes` in pieces of `piece` + 1.
pub struct Pipe<'a> {
    pub bytes: &'a [u8],
    pub piece: u8,
}

impl Read for Pipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.bytes).take(u64::from(self.piece) + 1).read(buffer)
    }
}
