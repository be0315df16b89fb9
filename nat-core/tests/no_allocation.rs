//! Lookups, batches and packets never touch the heap.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::net::Ipv4Addr;

use nat_core::{Alias, Direction, Plan, Real, Side, Translator};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn only_building_a_translator_allocates() {
    for most in [1, 3, 100] {
        let plan = Plan::new(&common::random_request(&mut fastrand::Rng::with_seed(1), most)).unwrap();
        let alias = plan.mappings()[0].alias.network();
        let mut packet = [&[0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0][..], &alias.octets(), &[1; 12]].concat();
        let at_first = ALLOCATIONS.get();
        let translator = Translator::new(&plan);
        let built = ALLOCATIONS.get();

        let real: Real = translator.to_real(Alias(alias)).unwrap();
        black_box(translator.mapping_of_real(Side::Seed, real).unwrap());
        translator.translate_batch(Direction::ToReal, &[alias; 99], black_box(&mut [Ipv4Addr::UNSPECIFIED; 99]));
        assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet), Ok(1));
        assert!(at_first < built && built == ALLOCATIONS.get());
    }
}
