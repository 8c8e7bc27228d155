//! A program of its own, since it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use liboptim::{Optimizer, Result, Tensor};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn only_the_first_step_allocates() -> Result<()> {
    let mut optimizer =
        Optimizer::builder("adam").param::<f32>("a", &[2, 3]).param::<f32>("b", &[3, 2]).build()?;
    let (mut weights, grad) = ([[1.0_f32; 6]; 2], [0.5_f32; 6]);
    let mut allocations_of_a_step = || -> Result<usize> {
        let before = ALLOCATIONS.get();
        optimizer
            .step(&mut weights, [(&grad).into(), Tensor::strided(&grad, &[3, 2], &[1, 3])?])?;
        Ok(ALLOCATIONS.get() - before)
    };
    assert!(allocations_of_a_step()? > 0);
    assert_eq!(allocations_of_a_step()?, 0);
    Ok(())
}
