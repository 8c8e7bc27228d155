//! Compares the committed bindings with the header. `LIBOPTIM_UPDATE_BINDINGS=1` rewrites them.

use std::{env, fs};

const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../capi/include/liboptim.h");
const BINDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bindings.rs");

fn generate() -> String {
    bindgen::builder()
        .header(HEADER)
        .allowlist_item("(optim|OPTIM)_.*")
        // One target, so that every host generates the same text. This one types enumerators as
        // `int`, as C does and the header's typedefs expect; the others make them unsigned.
        .clang_args(["--target=x86_64-pc-windows-msvc", "-ffreestanding"])
        .translate_enum_integer_types(true)
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false) // They would hold for one pointer width only.
        .merge_extern_blocks(true)
        .use_core()
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()
        .expect("the header parses")
        .to_string()
}

#[test]
#[ignore = "needs libclang"]
fn bindings_match_the_header() {
    let generated = generate();
    if env::var_os("LIBOPTIM_UPDATE_BINDINGS").is_some() {
        fs::write(BINDINGS, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(BINDINGS).unwrap() == generated,
        "bindings.rs is stale; run `LIBOPTIM_UPDATE_BINDINGS=1 ./dev test -R rust.bindings`"
    );
}
