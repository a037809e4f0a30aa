//! Finds the CPU's instruction sets, and runs a kernel compiled for one of them.

use std::fmt;
use std::sync::LazyLock;

use super::vector::{Symbols, Words, portable};

/// A loop written over the vector types. Mark `run` and all that it calls `#[inline(always)]`, and
/// keep vectors out of closures: only inlined code is compiled with the instruction set switched on.
pub(super) trait Kernel {
    /// # Safety
    /// The CPU has the instructions that `S` and `W` use.
    unsafe fn run<S: Symbols, W: Words>(self);
}

/// A local of this type starts its function's frame on a page. The compiler spills vectors to unaligned slots, and one
/// that straddles two pages halves a kernel's speed.
#[repr(align(4096))]
struct PageAligned(#[expect(dead_code)] u8);

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

/// Lists each architecture's levels from worst to best, with their CPU features and vector types.
macro_rules! levels {
    ($detected:ident: $($level:ident $name:literal [$($feature:tt),+] $symbols:ty, $words:ty;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum Level {
            Portable,
            $($level,)+
        }

        impl Isa {
            /// All that this CPU has, from worst to best.
            pub fn available() -> Vec<Self> {
                let mut found = vec![Self(Level::Portable)];
                $(if $(std::arch::$detected!($feature))&&+ {
                    found.push(Self(Level::$level));
                })+
                found
            }

            pub(super) fn run(self, kernel: impl Kernel) {
                match self.0 {
                    // SAFETY: the portable types need no CPU feature.
                    Level::Portable => unsafe { kernel.run::<portable::Symbol, u32>() },
                    $(Level::$level => {
                        $(#[target_feature(enable = $feature)])+
                        fn enabled(kernel: impl Kernel) {
                            std::hint::black_box(&PageAligned(std::hint::black_box(0)));
                            // SAFETY: these types use only the features enabled here.
                            unsafe { kernel.run::<$symbols, $words>() }
                        }
                        // SAFETY: `available` alone makes an `Isa`, and it detected these features.
                        unsafe { enabled(kernel) }
                    })+
                }
            }
        }

        impl fmt::Display for Isa {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.pad(match self.0 {
                    Level::Portable => "portable",
                    $(Level::$level => $name,)+
                })
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
use super::vector::{avx2, avx512};
#[cfg(target_arch = "x86_64")]
levels! { is_x86_feature_detected:
    Avx2 "avx2" ["avx2"] avx2::Symbols32, avx2::Words8;
    Avx512 "avx512" ["avx512f", "avx512bw", "avx512vl"] avx2::Symbols32, avx512::Words16;
    Gfni "avx512-gfni" ["avx512f", "avx512bw", "avx512vl", "gfni"] avx512::Symbols64, avx512::Words16;
}

// SVE2 registers overlay NEON's, and BlueField-4's are no longer. So one source serves all three
// levels, and the compiler uses the three-way XOR (EOR3) and the rotation (XAR) where they exist.
#[cfg(target_arch = "aarch64")]
use super::vector::neon;
#[cfg(target_arch = "aarch64")]
levels! { is_aarch64_feature_detected:
    Neon "neon" ["neon"] neon::Symbols16, neon::Words4;
    Sha3 "neon-eor3" ["neon", "sha3"] neon::Symbols16, neon::Words4;
    Sve2 "sve2" ["neon", "sve2"] neon::Symbols16, neon::Words4;
}

impl Isa {
    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(|| Isa::available().pop().expect("one level is portable"));
        *BEST
    }
}
